// System queries that several checks share.
#pragma once

#include <sys/utsname.h>

#include <filesystem>
#include <fstream>
#include <string>

namespace pinbell::doctor {

inline utsname get_running_kernel() {
    utsname names{};
    uname(&names);
    return names;
}

// These treat an unreadable file as absent.

inline std::string read_first_line(const std::filesystem::path& file) {
    std::string line;
    std::getline(std::ifstream(file), line);
    return line;
}

inline bool is_existing_path(const std::filesystem::path& path) {
    std::error_code ignored_error;
    return std::filesystem::exists(path, ignored_error);
}

}  // namespace pinbell::doctor
