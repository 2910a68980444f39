// Asynchronous events, which the application reads through a descriptor and must acknowledge.
#pragma once

#include <pthread.h>
#include <sys/eventfd.h>

#include <deque>
#include <mutex>

#include "verbs/deferred_wakeup.hpp"

namespace pinbell::verbs {

/// Counts the events of one object that the application has read. Guarded by the EventQueue's lock.
struct EventCounter {
    uint32_t delivered_count = 0;

    /// libibverbs counts acknowledgements in the object's public fields.
    template <class Object>
    static void acknowledge(Object& object, uint32_t& acknowledged, uint32_t count) {
        pthread_mutex_lock(&object.mutex);
        acknowledged += count;
        pthread_cond_signal(&object.cond);
        pthread_mutex_unlock(&object.mutex);
    }

    /// Also returns if the application has acknowledged too many.
    template <class Object>
    void wait_for_event_acks(Object& object, const uint32_t& acknowledged) const {
        pthread_mutex_lock(&object.mutex);
        while (static_cast<int32_t>(acknowledged - delivered_count) < 0)
            pthread_cond_wait(&object.cond, &object.mutex);
        pthread_mutex_unlock(&object.mutex);
    }
};

template <class Event>
class EventQueue {
public:
    int get_descriptor() const { return eventfd_->descriptor.get(); }

    void push(const Event& event, EventCounter& counter) {
        {
            const std::lock_guard guard(lock_);
            if (os::catch_to_errno("raising an event",
                                   [&] { entries_.push_back({event, &counter}); }) != 0)
                return;
        }
        DeferredWakeup::signal(eventfd_);
    }

    /// Blocks like read(), and is a cancellation point. Returns false with errno set on failure.
    bool pop(Event& event) {
        while (os::read_eventfd(eventfd_->descriptor) != 0) {
            const std::lock_guard guard(lock_);
            if (entries_.empty()) continue;  // the event was discarded meanwhile
            event = entries_.front().event;
            ++entries_.front().counter->delivered_count;
            entries_.pop_front();
            return true;
        }
        return false;
    }

    /// Drops the events of an object that is being destroyed.
    void discard(const EventCounter& counter) {
        DeferredWakeup::wait_for_deferred(
            eventfd_);  // only a completed eventfd write can be retracted
        const std::lock_guard guard(lock_);
        auto dropped =
            std::erase_if(entries_, [&](const Entry& entry) { return entry.counter == &counter; });
        for (; dropped != 0; --dropped) os::try_read_eventfd(eventfd_->descriptor);
    }

private:
    struct Entry {
        Event event;
        EventCounter* counter;
    };

    const DeferredWakeup::Event eventfd_ =
        std::make_shared<DeferredWakeup::Eventfd>(os::create_eventfd(EFD_SEMAPHORE));
    std::mutex lock_;  // guards entries_
    std::deque<Entry> entries_;
};

}  // namespace pinbell::verbs
