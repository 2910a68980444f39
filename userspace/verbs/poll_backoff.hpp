// Throttles retries and yields the CPU, based on a CQ's recent polls. It matters with many peers,
// or more processes than CPUs. A race only shifts a retry or a yield by a few polls.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <thread>

namespace pinbell::verbs {

class PollBackoff {
public:
    /// While polls return CQEs, each earns the credit to retry only a few pending QPs.
    bool should_retry(size_t pending_count) {
        const uint32_t credit = retry_credit_.load(relaxed) + retries_per_poll;
        const bool is_due = credit >= pending_count || empty_poll_count_.load(relaxed) != 0;
        retry_credit_.store(is_due ? 0 : credit, relaxed);
        return is_due;
    }

    void record_success() { empty_poll_count_.store(0, relaxed); }

    /// A thread that has polled in vain for about 50 µs may be keeping its peers off the CPU. The
    /// caller holds no lock.
    void record_empty_poll(size_t source_count, size_t pending_count) {
        const size_t empty_poll_count =
            empty_poll_count_.load(relaxed) + 1 + source_count + pending_count * polls_per_retry;
        const bool is_due = empty_poll_count >= polls_before_yield;
        empty_poll_count_.store(is_due ? 1 : empty_poll_count, relaxed);
        if (is_due) [[unlikely]]
            std::this_thread::yield();
    }

private:
    static constexpr auto relaxed = std::memory_order_relaxed;
    static constexpr uint32_t retries_per_poll = 2;
    static constexpr uint32_t polls_per_retry = 32;
    static constexpr uint32_t polls_before_yield = 1 << 14;

    std::atomic<uint32_t> empty_poll_count_{1};
    std::atomic<uint32_t> retry_credit_{0};
};

}  // namespace pinbell::verbs
