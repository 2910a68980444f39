#pragma once

#include <filesystem>
#include <vector>

namespace pinbell::host {

// Returns the entries read before any error: the directory may be inaccessible or removed
// meanwhile.
inline std::vector<std::filesystem::path> list_directory_entries(
    const std::filesystem::path& directory) {
    std::vector<std::filesystem::path> entries;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
         entry.increment(error)) {
        entries.push_back(entry->path());
    }
    return entries;
}

}  // namespace pinbell::host
