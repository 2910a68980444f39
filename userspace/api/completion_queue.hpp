// A CQ on which any number of threads can block. One thread sleeps in epoll on the completion
// channel and the peers' keepalive sockets; the others wait on a condition variable.
#pragma once

#include <condition_variable>
#include <functional>
#include <vector>

#include "api/device.hpp"
#include "os/events.hpp"

namespace pinbell::api {

/// How long a thread busy-polls before it sleeps: about the cost of a sleep and a wake-up.
inline constexpr os::Duration spin_duration = std::chrono::microseconds(20);

class CompletionQueue : public Handle<CompletionQueue, pinbell_cq>,
                        public std::enable_shared_from_this<CompletionQueue> {
public:
    static constexpr const char* type_name = "completion queue";
    static constexpr const char* parameter_name = "cq";

    CompletionQueue(Device& device, uint32_t depth);
    /// Throws EBUSY while a QP uses it. Cancels all waiters.
    void destroy();

    Device& get_device() const { return device_; }
    ibv_cq* get_native() const { return cq_.get(); }

    int poll(int count, ibv_wc* out) {
        const int completion_count = ibv_poll_cq(cq_.get(), count, out);
        if (completion_count < 0) throw_poll_error();
        if (has_overflows_.load(std::memory_order_relaxed)) [[unlikely]]
            drain_overflows();
        return completion_count;
    }

    /// Returns 0 at the deadline. Throws ECANCELED once `is_cancelled` is set and interrupt() is
    /// called.
    int wait(int count, ibv_wc* out, os::Deadline deadline, const std::atomic<bool>& is_cancelled);
    void interrupt();

    /// Each poll calls `drain` until it returns true. The caller must not hold a QP's lock.
    void add_overflow(std::function<bool()> drain);

    /// wait() calls `on_disconnect` when the peer has closed the socket. The caller must not hold a
    /// QP's lock.
    void watch_keepalive_socket(const os::Descriptor& keepalive_socket,
                                const std::function<void()>& on_disconnect);
    void unwatch_keepalive_socket(const os::Descriptor& keepalive_socket);

    std::atomic<uint32_t> work_queue_count{0};

private:
    using Guard = std::unique_lock<std::mutex>;

    [[noreturn, gnu::cold, gnu::noinline]] static void throw_poll_error();
    [[gnu::noinline]] void drain_overflows();
    int busy_poll(int count, ibv_wc* out, os::Deadline deadline);
    bool process_events(std::span<const epoll_event> events);

    Device& device_;
    VerbsPtr<ibv_comp_channel> channel_;
    VerbsPtr<ibv_cq> cq_;
    os::EdgeEpoll epoll_;
    os::Descriptor interrupt_eventfd_;

    std::mutex lock_;  // guards this group; taken before a QP's lock
    std::condition_variable changed_;
    uint32_t unlocked_waiter_count_ = 0;  // polling or sleeping without lock_
    bool has_sleeper_ = false;
    bool is_destroyed_ = false;
    std::unordered_map<int, std::function<void()>> keepalive_sockets_;  // by descriptor

    std::mutex overflow_lock_;  // guards overflows_; taken after lock_, before a QP's lock
    std::vector<std::function<bool()>> overflows_;
    std::atomic<bool> has_overflows_{false};
};

}  // namespace pinbell::api
