#include "preload_path.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <format>
#include <stdexcept>

#include "host/exec.hpp"
#include "os/error.hpp"

namespace pinbell::command {
namespace {

namespace fs = std::filesystem;

constexpr const char* preload_name = "libpinbell-preload.so";

// The loader splits LD_PRELOAD at spaces and colons, expands $LIB and the like, and has no escape.
bool is_valid_in_ld_preload(const fs::path& path) {
    return path.string().find_first_of(" \t\n:$") == std::string::npos;
}

// Code is loaded through this directory, so no other user may be able to modify it.
fs::path create_link_directory() {
    fs::path directory = std::format("/tmp/pinbell-run-{}", geteuid());
    struct stat status = {};
    if ((mkdir(directory.c_str(), 0755) != 0 && errno != EEXIST) ||
        lstat(directory.c_str(), &status) != 0) {
        throw std::runtime_error(
            std::format("cannot create {}: {}", directory.string(), std::strerror(errno)));
    }
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
        (status.st_mode & (S_IWGRP | S_IWOTH))) {
        throw std::runtime_error(
            std::format("{} is not a directory writable only by this user; remove it, or move "
                        "pinbell to a path "
                        "with no space or colon",
                        directory.string()));
    }
    return directory;
}

// Links the whole directory, because the preload finds libpinbell there. The link is never removed:
// the program's descendants may start at any later time.
fs::path create_library_symlink(const fs::path& library_directory) {
    fs::path link =
        create_link_directory() / std::format("{:016x}", fs::hash_value(library_directory));
    std::error_code error;
    fs::create_directory_symlink(library_directory, link, error);
    if (error && (error != std::errc::file_exists || fs::read_symlink(link) != library_directory)) {
        throw std::runtime_error(std::format("cannot link {} to {}: {}", link.string(),
                                             library_directory.string(), error.message()));
    }
    return link;
}

// An installed preload is in a subdirectory of the system's lib, lib64 or multiarch directory. In
// the build directory it is in lib/.
fs::path find_preload_directory() {
    const fs::path program_directory = host::get_executable_path().parent_path();
    const fs::path installed = (program_directory / PINBELL_PRELOAD_DIRECTORY).lexically_normal();
    const fs::path built = program_directory.parent_path() / "lib";
    const auto has_preload = [](const fs::path& directory) {
        return access((directory / preload_name).c_str(), F_OK) == 0;
    };
    return has_preload(built) && !has_preload(installed) ? built : installed;
}

}  // namespace

fs::path find_preload_path() {
    const fs::path library_directory = find_preload_directory();
    fs::path preload = library_directory / preload_name;
    if (access(preload.c_str(), R_OK) != 0) {
        os::throw_error(os::ErrorCause::libpinbell_missing, errno,
                        "cannot read {}: {}; bin/ and lib/ must have the same parent directory",
                        preload.string(), std::strerror(errno));
    }
    return is_valid_in_ld_preload(preload)
               ? preload
               : create_library_symlink(library_directory) / preload_name;
}

}  // namespace pinbell::command
