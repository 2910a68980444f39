// The state that all ids of a process share. A forked child creates a new instance.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>

#include "cm/adapter.hpp"
#include "cm/ports.hpp"
#include "os/settings.hpp"

namespace pinbell::cm {

class Process {
public:
    static Process& get_current();

    // Each is opened at its first use, and stays open.
    const Adapter& get_adapter();
    Ports& get_ports();

    /// Guards everything in this layer. Taken before the device's locks; never held while blocked.
    std::mutex lock;
    std::condition_variable_any event_acknowledged;

private:
    uint32_t generation_ = os::fork_generation;
    os::Settings settings_ = os::read_settings();
    std::optional<Adapter> adapter_;
    std::optional<Ports> ports_;
};

/// Releases the process lock around a call that waits for another thread or process.
class UnlockGuard {
public:
    UnlockGuard() { lock_.unlock(); }
    ~UnlockGuard() { lock_.lock(); }
    UnlockGuard(const UnlockGuard&) = delete;
    UnlockGuard& operator=(const UnlockGuard&) = delete;

private:
    std::mutex& lock_ = Process::get_current().lock;
};

/// The C boundary: runs `body` under the process lock. Returns 0, or -1 with errno set.
template <class Body>
int call_locked(const char* function_name, Body&& body) {
    const int error = os::catch_to_errno(function_name, [&] {
        const std::lock_guard guard(Process::get_current().lock);
        body();
    });
    if (error == 0) return 0;
    errno = error;
    return -1;
}

}  // namespace pinbell::cm
