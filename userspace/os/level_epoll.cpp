#include "os/level_epoll.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>

#include <cerrno>
#include <csignal>

namespace pinbell::os {
namespace {

bool interrupts_system_calls(int signal) {
    struct sigaction action{};
    return sigaction(signal, nullptr, &action) == 0 && action.sa_handler != SIG_DFL &&
           action.sa_handler != SIG_IGN && (action.sa_flags & SA_RESTART) == 0;
}

/// poll() ignores SA_RESTART and does not report the signal, so restart only if every handler that
/// could have run has that flag.
bool should_restart() {
    sigset_t excluded;
    pthread_sigmask(SIG_BLOCK, nullptr, &excluded);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigaddset(&excluded, fault);
    for (int signal = 1; signal < NSIG; ++signal) {
        if (sigismember(&excluded, signal) == 0 && interrupts_system_calls(signal)) return false;
    }
    return true;
}

}  // namespace

LevelEpoll::LevelEpoll()
    : epoll_(
          Descriptor::create("create an epoll set", [] { return epoll_create1(EPOLL_CLOEXEC); })) {}

void LevelEpoll::add(int fd) const {
    epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
    check_syscall(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event),
                  "add a descriptor to an epoll set");
}

void LevelEpoll::remove(int fd) const {
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
}

std::optional<int> LevelEpoll::poll_ready() const {
    epoll_event event{};
    if (check_syscall(epoll_wait(epoll_.get(), &event, 1, 0), "poll for events") == 0) return {};
    return int{event.data.fd};
}

bool LevelEpoll::wait() const {
    if ((fcntl(epoll_.get(), F_GETFL) & O_NONBLOCK) != 0) {
        errno = EAGAIN;
        return false;
    }
    pollfd state{.fd = epoll_.get(), .events = POLLIN};
    if (poll(&state, 1, -1) >= 0) return true;
    const int error = errno;
    if (error == EINTR && should_restart()) return true;
    errno = error;
    return false;
}

void set_non_blocking(int descriptor) {
    check_syscall(fcntl(descriptor, F_SETFL, O_NONBLOCK), "make a descriptor non-blocking");
}

}  // namespace pinbell::os
