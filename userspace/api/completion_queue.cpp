#include "api/completion_queue.hpp"

#include <sys/eventfd.h>

#include "os/level_epoll.hpp"
#include "os/scope_exit.hpp"
#include "os/tcp.hpp"

namespace pinbell::api {
namespace {

using std::chrono::milliseconds;

/// Some devices free send queue slots without a completion, so no event wakes the waiter.
constexpr os::Duration overflow_retry_interval = milliseconds(1);
/// The peer's final ACKs can arrive after its keepalive socket has closed.
constexpr os::Duration disconnect_grace_period = milliseconds(2);

}  // namespace

CompletionQueue::CompletionQueue(Device& device, uint32_t depth)
    : device_(device),
      channel_(nullptr, nullptr),
      cq_(nullptr, nullptr),
      interrupt_eventfd_(os::create_eventfd(EFD_NONBLOCK)) {
    const Adapter& adapter = device.get_adapter();
    const pinbell_verbs_table& calls = *adapter.calls;
    channel_ = adapter.take_ownership(calls.create_comp_channel(adapter.context.get()),
                                      calls.destroy_comp_channel, "create a completion channel");
    cq_ = adapter.take_ownership(
        calls.create_cq(adapter.context.get(), static_cast<int>(depth), nullptr, channel_.get(), 0),
        calls.destroy_cq, "create a completion queue");
    os::set_non_blocking(channel_->fd);
    epoll_.add(channel_->fd, EPOLLIN, channel_->fd);
    epoll_.add(interrupt_eventfd_, EPOLLIN, interrupt_eventfd_.get());
}

void CompletionQueue::destroy() {
    if (const uint32_t count = work_queue_count)
        os::throw_error(EBUSY, "{} work queues still use cq; destroy their queue pairs first",
                        count);
    Guard guard(lock_);
    is_destroyed_ = true;
    os::signal_eventfd(interrupt_eventfd_);
    changed_.notify_all();
    changed_.wait(guard, [&] { return unlocked_waiter_count_ == 0; });
    try {
        device_.get_adapter().destroy_object(cq_, "destroy the completion queue");
    } catch (...) {
        is_destroyed_ = false;
        throw;
    }
    channel_.reset();
    invalidate_handle();
}

void CompletionQueue::throw_poll_error() {
    os::throw_error(EIO, "ibv_poll_cq failed; the completion queue may have overrun its depth");
}

int CompletionQueue::wait(int count, ibv_wc* out, os::Deadline deadline,
                          const std::atomic<bool>& is_cancelled) {
    Guard guard(lock_);
    // Runs `step` without the lock; destroy() waits for it to return.
    const auto run_unlocked = [&](auto&& step) {
        ++unlocked_waiter_count_;
        guard.unlock();
        const os::ScopeExit relock([&] {
            guard.lock();
            --unlocked_waiter_count_;
            changed_.notify_all();
        });
        return step();
    };
    if (const int completion_count =
            is_destroyed_ ? 0 : run_unlocked([&] { return busy_poll(count, out, deadline); }))
        return completion_count;
    for (bool has_timed_out = false; !has_timed_out;) {
        if (is_destroyed_ || is_cancelled) os::throw_error(ECANCELED, "the wait was cancelled");
        has_timed_out = deadline.has_passed();
        if (!has_sleeper_)
            device_.get_adapter().check_result(ibv_req_notify_cq(get_native(), 0),
                                               "arm the completion queue");
        if (const int completion_count = poll(count, out)) return completion_count;
        if (has_sleeper_) {
            changed_.wait_until(guard, deadline.get_time_point());
            continue;
        }
        std::array<epoll_event, 16> events;
        const int timeout_ms =
            (has_overflows_ ? deadline.limit_to(overflow_retry_interval) : deadline)
                .get_remaining_ms();
        has_sleeper_ = true;
        const os::ScopeExit clear_sleeper([&] { has_sleeper_ = false; });
        if (process_events(run_unlocked([&] { return epoll_.wait(events, timeout_ms); })))
            has_timed_out = false;
    }
    return 0;
}

int CompletionQueue::busy_poll(int count, ibv_wc* out, os::Deadline deadline) {
    int completion_count = poll(count, out);
    if (completion_count != 0) return completion_count;
    for (const auto end = deadline.limit_to(spin_duration);
         completion_count == 0 && !end.has_passed();) {
        for (int tries = 0; tries < 16 && completion_count == 0; ++tries)
            completion_count = poll(count, out);
    }
    return completion_count;
}

/// Returns whether a peer has disconnected.
bool CompletionQueue::process_events(std::span<const epoll_event> events) {
    const pinbell_verbs_table& calls = *device_.get_adapter().calls;
    ibv_cq* cq = nullptr;
    void* unused = nullptr;
    while (calls.get_cq_event(channel_.get(), &cq, &unused) == 0) calls.ack_cq_events(cq, 1);
    bool has_disconnect = false;
    for (const epoll_event& event : events) {
        const auto keepalive_socket = keepalive_sockets_.find(static_cast<int>(event.data.u64));
        // Another keepalive socket may have reused the descriptor number since the event.
        if (keepalive_socket == keepalive_sockets_.end() ||
            !os::is_closed_by_peer(keepalive_socket->first))
            continue;
        if (!std::exchange(has_disconnect, true)) os::sleep_for(disconnect_grace_period);
        keepalive_socket->second();
    }
    return has_disconnect;
}

void CompletionQueue::interrupt() {
    const Guard guard(lock_);
    os::signal_eventfd(interrupt_eventfd_);
    changed_.notify_all();
}

void CompletionQueue::add_overflow(std::function<bool()> drain) {
    {
        const std::lock_guard guard(overflow_lock_);
        overflows_.push_back(std::move(drain));
        has_overflows_ = true;
    }
    drain_overflows();  // the last poll may have freed slots just before the registration
    interrupt();
}

void CompletionQueue::drain_overflows() {
    const std::lock_guard guard(overflow_lock_);
    std::erase_if(overflows_, [](const auto& drain) { return drain(); });
    has_overflows_ = !overflows_.empty();
}

void CompletionQueue::watch_keepalive_socket(const os::Descriptor& keepalive_socket,
                                             const std::function<void()>& on_disconnect) {
    const Guard guard(lock_);
    if (keepalive_sockets_.try_emplace(keepalive_socket.get(), on_disconnect).second)
        epoll_.add(keepalive_socket, EPOLLRDHUP, keepalive_socket.get());
}

void CompletionQueue::unwatch_keepalive_socket(const os::Descriptor& keepalive_socket) {
    const Guard guard(lock_);
    if (keepalive_sockets_.erase(keepalive_socket.get()) != 0) epoll_.remove(keepalive_socket);
}

}  // namespace pinbell::api

using namespace pinbell::api;
namespace os = pinbell::os;

namespace {

void check_completion_array(int count, ibv_wc* completions) {
    check_not_null(completions, "completions");
    if (count < 1) os::throw_error(EINVAL, "count is {}; use 1 or more", count);
}

}  // namespace

int pinbell_create_cq(pinbell_device* device, uint32_t depth, pinbell_cq** cq) {
    return call_control_path(__func__, [&] {
        Device& owner = Device::find(device);
        pinbell_cq*& out = dereference(cq, "cq");
        check_depth("depth", depth);
        const std::shared_ptr<CompletionQueue> queue(new CompletionQueue(owner, depth));
        owner.add(queue);
        out = queue.get();
    });
}

int pinbell_destroy_cq(pinbell_cq* cq) {
    return call_control_path(__func__, [&] {
        CompletionQueue& queue = CompletionQueue::find(cq);
        queue.get_device().remove(queue);
    });
}

int pinbell_poll(pinbell_cq* cq, int count, ibv_wc* completions) {
    return call_data_path(__func__, [&] {
        CompletionQueue& queue = CompletionQueue::find(cq);
        check_completion_array(count, completions);
        return queue.poll(count, completions);
    });
}

int pinbell_wait(pinbell_cq* cq, int count, ibv_wc* completions, int timeout_ms) {
    return call_control_path(__func__, [&] {
        const auto queue = CompletionQueue::find(cq).shared_from_this();
        check_completion_array(count, completions);
        const int completion_count =
            queue->wait(count, completions, make_deadline(timeout_ms), false);
        return completion_count != 0
                   ? completion_count
                   : -os::set_last_error(ETIMEDOUT, "pinbell_wait",
                                         "no completion arrived within timeout_ms");
    });
}
