#include "os/events.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <tuple>

namespace pinbell::os {

EdgeEpoll::EdgeEpoll()
    : epoll_(
          Descriptor::create("create an epoll set", [] { return epoll_create1(EPOLL_CLOEXEC); })) {}

void EdgeEpoll::add(int fd, uint32_t events, uint64_t tag) const {
    epoll_event event{.events = events | EPOLLET, .data = {.u64 = tag}};
    check_syscall(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event),
                  "add a descriptor to an epoll set");
}

void EdgeEpoll::remove(const Descriptor& fd) const {
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd.get(), nullptr);
}

std::span<epoll_event> EdgeEpoll::wait(std::span<epoll_event> buffer, int timeout_ms) const {
    const int count =
        epoll_wait(epoll_.get(), buffer.data(), static_cast<int>(buffer.size()), timeout_ms);
    if (count < 0 && errno == EINTR) return {};
    return buffer.first(check_syscall(count, "wait for events"));
}

Timer::Timer()
    : timer_(Descriptor::create("create a timer",
                                [] { return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC); })) {}

void Timer::fire_after(Duration delay) const {
    constexpr long nanoseconds_per_second = 1'000'000'000;
    const itimerspec expiration{.it_value = {.tv_sec = delay.count() / nanoseconds_per_second,
                                             .tv_nsec = delay.count() % nanoseconds_per_second}};
    timerfd_settime(timer_.get(), 0, &expiration, nullptr);
}

Descriptor create_eventfd(int flags) {
    return Descriptor::create("create an eventfd", [&] { return eventfd(0, flags | EFD_CLOEXEC); });
}

bool is_anonymous_inode(const Descriptor& descriptor) {
    struct statfs file_system{};
    return fstatfs(descriptor.get(), &file_system) == 0 &&
           file_system.f_type == ANON_INODE_FS_MAGIC;
}

bool is_non_blocking(const Descriptor& descriptor) {
    return (fcntl(descriptor.get(), F_GETFL) & O_NONBLOCK) != 0;
}

bool is_eventfd(const Descriptor& descriptor) {
    return is_anonymous_inode(descriptor) && is_non_blocking(descriptor);
}

bool is_readable(const Descriptor& descriptor) {
    pollfd request{descriptor.get_unchecked(), POLLIN};
    timespec timeout{};
    return syscall(SYS_ppoll, &request, 1, &timeout, nullptr, 0) == 1;
}

void signal_eventfd(const Descriptor& event) {
    const uint64_t value = 1;
    // Unlike write(), not a cancellation point: callers hold locks.
    syscall(SYS_write, event.get(), &value, sizeof value);
}

uint64_t read_eventfd(const Descriptor& event) {
    uint64_t value = 0;
    return read(event.get_unchecked(), &value, sizeof value) == sizeof value ? value : 0;
}

uint64_t try_read_eventfd(const Descriptor& event) {
    const CancelGuard cancel_guard;
    uint64_t value = 0;
    const iovec vector{&value, sizeof value};
    return preadv2(event.get(), &vector, 1, -1, RWF_NOWAIT) == sizeof value ? value : 0;
}

}  // namespace pinbell::os
