// Edge-triggered epoll, timerfds and eventfds.
#pragma once

#include <sys/epoll.h>

#include <cstdint>
#include <span>

#include "os/deadline.hpp"
#include "os/descriptor.hpp"

namespace pinbell::os {

/// Edge-triggered, so a descriptor need not be read after its event.
class EdgeEpoll {
public:
    EdgeEpoll();
    void add(int fd, uint32_t events, uint64_t tag) const;
    void add(const Descriptor& fd, uint32_t events, uint64_t tag) const {
        add(fd.get(), events, tag);
    }
    /// Required if a peer shares the open file, because close() would then not deregister it.
    void remove(const Descriptor& fd) const;
    /// Returns the filled prefix of `buffer`. A `timeout_ms` of -1 waits indefinitely.
    std::span<epoll_event> wait(std::span<epoll_event> buffer, int timeout_ms) const;
    const Descriptor& get_descriptor() const { return epoll_; }

private:
    Descriptor epoll_;
};

class Timer {
public:
    Timer();
    void fire_after(Duration delay) const;
    const Descriptor& get_descriptor() const { return timer_; }

private:
    Descriptor timer_;
};

Descriptor create_eventfd(int flags);
/// No write to an anonymous inode, such as an eventfd, raises a signal.
bool is_anonymous_inode(const Descriptor& descriptor);
bool is_non_blocking(const Descriptor& descriptor);
/// Also true for other non-blocking anonymous inodes; no write to one blocks or raises a signal.
bool is_eventfd(const Descriptor& descriptor);
/// Not a cancellation point.
bool is_readable(const Descriptor& descriptor);
void signal_eventfd(const Descriptor& event);

/// Returns what one read() takes from the counter, so O_NONBLOCK, signals and cancellation apply.
/// Returns 0 with errno set on failure. Only for a descriptor that the program was given.
uint64_t read_eventfd(const Descriptor& event);
/// Returns 0 if the counter is zero. Never blocks, even without O_NONBLOCK.
uint64_t try_read_eventfd(const Descriptor& event);

}  // namespace pinbell::os
