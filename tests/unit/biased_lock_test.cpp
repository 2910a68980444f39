#include "os/biased_lock.hpp"

#include <gtest/gtest.h>

#include <chrono>
#include <mutex>
#include <thread>
#include <vector>

#include "os/deadline.hpp"

using pinbell::os::BiasedLock;

// One thread repeatedly acquires the bias, and the other repeatedly revokes it.
TEST(BiasedLock, ExcludesUnbiasedThreadWhileBiasedThreadRuns) {
    for (int round = 0; round < 200; ++round) {
        BiasedLock lock;
        volatile uint64_t total = 0;
        uint64_t biased_count = 0;
        constexpr uint64_t unbiased_count = 5;
        {
            const std::jthread biased_thread([&](const std::stop_token& stop) {
                for (; !stop.stop_requested(); ++biased_count) {
                    const std::lock_guard guard(lock);
                    total = total + 1;
                }
            });
            for (uint64_t iteration = 0; iteration < unbiased_count; ++iteration) {
                pinbell::os::sleep_for(std::chrono::microseconds(50));
                const std::lock_guard guard(lock);
                const uint64_t seen = total;
                std::this_thread::yield();
                total = seen + 1;
            }
        }
        ASSERT_EQ(total, biased_count + unbiased_count);
    }
}

TEST(BiasedLock, SupportsMoreThreadsThanBiasSlots) {
    constexpr int thread_count = 9;
    constexpr int iteration_count = 100'000;
    BiasedLock lock;
    volatile int total = 0;
    std::vector<std::jthread> threads(thread_count);
    for (auto& thread : threads) {
        thread = std::jthread([&] {
            for (int iteration = 0; iteration < iteration_count; ++iteration) {
                const std::lock_guard guard(lock);
                total = total + 1;
            }
        });
    }
    for (auto& thread : threads) thread.join();
    EXPECT_EQ(total, thread_count * iteration_count);
}

TEST(BiasedLock, TryLockFailsWhileAnotherThreadHoldsIt) {
    BiasedLock lock;
    const std::lock_guard guard(lock);
    std::jthread([&] { EXPECT_FALSE(lock.try_lock()); }).join();
}
