// A woken thread may preempt its waker, and would then spin on the waker's locks. While a
// DeferredWakeup is in scope, this thread's eventfd write waits until the scope ends.
#pragma once

#include <atomic>
#include <memory>

#include "os/deadline.hpp"
#include "os/events.hpp"

namespace pinbell::verbs {

class DeferredWakeup {
public:
    struct Eventfd {
        explicit Eventfd(os::Descriptor event) : descriptor(std::move(event)) {}
        const os::Descriptor descriptor;
        std::atomic<uint32_t> deferred_count{0};  // writes that some thread has deferred
    };
    using Event = std::shared_ptr<Eventfd>;

    DeferredWakeup() : outer_(std::exchange(current, this)) {}
    ~DeferredWakeup() {
        current = outer_;
        if (!deferred_) return;
        os::signal_eventfd(deferred_->descriptor);
        --deferred_->deferred_count;
    }
    DeferredWakeup(const DeferredWakeup&) = delete;
    DeferredWakeup& operator=(const DeferredWakeup&) = delete;

    /// Defers only one write, since a scope seldom has more.
    static void signal(const Event& event) {
        if (current && !current->deferred_) {
            current->deferred_ = event;
            ++event->deferred_count;
        } else {
            os::signal_eventfd(event->descriptor);
        }
    }

    /// Waits for the writes that other threads have deferred. The caller holds no data-path lock.
    static void wait_for_deferred(const Event& event) {
        os::wait_until(std::chrono::seconds(2), [&] { return event->deferred_count == 0; });
    }

private:
    static inline thread_local DeferredWakeup* current = nullptr;

    DeferredWakeup* const outer_;
    Event deferred_;
};

}  // namespace pinbell::verbs
