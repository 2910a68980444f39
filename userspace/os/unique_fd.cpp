#include "os/unique_fd.hpp"

#include <fcntl.h>

#include <array>
#include <format>

#include "os/error.hpp"

namespace pinbell::os {

Pipe create_pipe() {
    std::array<int, 2> fds{};
    check_syscall(pipe2(fds.data(), O_CLOEXEC), "create a pipe");
    return {UniqueFd(fds[0]), UniqueFd(fds[1])};
}

std::string get_proc_fd_path(int fd) {
    return std::format("/proc/thread-self/fd/{}", fd);
}

UniqueFd reopen_file(int fd, int flags, std::string_view operation) {
    const std::string path = get_proc_fd_path(fd);
    return UniqueFd(check_syscall(open(path.c_str(), flags | O_CLOEXEC), operation));
}

}  // namespace pinbell::os
