#include "verbs/event_queue.hpp"

#include <gtest/gtest.h>
#include <poll.h>

#include <chrono>
#include <latch>
#include <thread>

using namespace pinbell::verbs;

TEST(EventQueue, DeferredWakeupForDiscardedEventLeavesItUnreadable) {
    EventQueue<int> events;
    EventCounter counter;
    std::latch pushed(1);
    std::thread progress_thread([&] {
        const DeferredWakeup deferred_wakeup;
        events.push(1, counter);
        pushed.count_down();
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
    });
    pushed.wait();
    events.discard(counter);
    progress_thread.join();
    pollfd readable{events.get_descriptor(), POLLIN};
    EXPECT_EQ(poll(&readable, 1, 0), 0);
}
