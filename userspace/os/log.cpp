#include "os/log.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <format>
#include <string>
#include <string_view>

namespace pinbell::os {
namespace {

std::atomic<LogLevel> enabled_level{LogLevel::off};

/// Suppresses SIGPIPE from a broken pipe and SIGXFSZ from a file at its size limit. It uses raw
/// system calls, which are not cancellation points, because callers hold locks.
void write_without_signals(std::string_view line) {
    sigset_t blocked;
    sigset_t previous;
    sigset_t pending;
    sigemptyset(&blocked);
    for (const int signal : {SIGPIPE, SIGXFSZ, SIGTTOU}) sigaddset(&blocked, signal);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    sigpending(&pending);
    if (syscall(SYS_write, STDERR_FILENO, line.data(), line.size()) < 0 &&
        (errno == EPIPE || errno == EFBIG)) {
        const int signal = errno == EPIPE ? SIGPIPE : SIGXFSZ;
        sigset_t raised;
        sigemptyset(&raised);
        sigaddset(&raised, signal);
        if (const timespec no_wait{}; sigismember(&pending, signal) == 0)
            syscall(SYS_rt_sigtimedwait, &raised, nullptr, &no_wait, _NSIG / 8);
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

}  // namespace

void set_log_level(LogLevel level) {
    enabled_level.store(level, std::memory_order_relaxed);
}

void log_message(LogLevel level, std::string_view format, std::format_args arguments) noexcept {
    if (level > enabled_level.load(std::memory_order_relaxed)) return;
    const int saved_errno = errno;
    try {
        const std::string line = "pinbell: " + std::vformat(format, arguments) + "\n";
        write_without_signals(line);
    } catch (const std::exception&) {
        // Out of memory: drop the line. The caller's status still reports the failure.
    }
    errno = saved_errno;
}

}  // namespace pinbell::os
