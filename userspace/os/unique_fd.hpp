// Plain ownership of a file descriptor, with no process-wide state.
#pragma once

#include <unistd.h>

#include <string>
#include <string_view>
#include <utility>

namespace pinbell::os {

/// Closes its descriptor on destruction. A forked child inherits it; the device's own descriptors
/// must not be inherited, and use Descriptor instead.
class UniqueFd {
public:
    UniqueFd() = default;
    /// Takes ownership of `fd`, which may be -1.
    explicit UniqueFd(int fd) : fd_(fd) {}
    UniqueFd(UniqueFd&& other) noexcept : fd_(other.release()) {}
    UniqueFd& operator=(UniqueFd other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~UniqueFd() {
        if (*this) close(fd_);
    }

    int get() const { return fd_; }
    [[nodiscard]] int release() noexcept { return std::exchange(fd_, -1); }
    explicit operator bool() const { return fd_ >= 0; }

private:
    int fd_ = -1;
};

struct Pipe {
    UniqueFd read_end;
    UniqueFd write_end;
};

/// Both ends are close-on-exec.
Pipe create_pipe();

/// Returns the path of `fd` under /proc, which is valid even after the main thread has exited.
std::string get_proc_fd_path(int fd);

/// Opens the file of `fd` with `flags` and O_CLOEXEC. Unlike dup(), this gives a new open file
/// description, with its own offset and locks. `operation` is for the error message.
UniqueFd reopen_file(int fd, int flags, std::string_view operation);

}  // namespace pinbell::os
