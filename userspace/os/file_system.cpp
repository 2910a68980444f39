#include "os/file_system.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "os/error.hpp"
#include "os/unique_fd.hpp"

namespace pinbell::os {

// Not directory_iterator, with which libstdc++ terminates the process when memory runs out. Not
// readdir() either: closedir() calls the preload's free(), which may need the caller's locks.
std::vector<std::string> list_directory(int base_fd, const char* path) {
    const UniqueFd directory(openat(base_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!directory && errno == ENOENT) return {};
    check_syscall(directory.get(), "list a directory");
    std::vector<std::string> names;
    alignas(dirent64) char buffer[4096];
    for (ssize_t length = 0; (length = getdents64(directory.get(), buffer, sizeof buffer)) > 0;) {
        for (const char* next = buffer; next < buffer + length;) {
            const auto& entry = *reinterpret_cast<const dirent64*>(next);
            if (entry.d_name[0] != '.') names.emplace_back(entry.d_name);
            next += entry.d_reclen;
        }
    }
    return names;
}

}  // namespace pinbell::os
