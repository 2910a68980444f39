// Delays a poll that has caught up with a fast one-way stream, as adapters moderate interrupts. A
// receiver that reads the ring slot which the sender is about to write takes its cache line, and
// the sender's barrier then waits for a cache-line transfer on every message.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "os/cpu.hpp"
#include "os/deadline.hpp"

namespace pinbell::verbs {

/// The CQ's poll lock guards all but record_send().
class ReceiveModeration {
public:
    /// A QP of this CQ has posted a send, so its peer may be waiting for replies.
    void record_send() {
        if (!has_sent_.load(std::memory_order_relaxed))
            has_sent_.store(true, std::memory_order_relaxed);
    }

    /// Whether the next poll should call delay() before it reads the ring.
    bool should_delay() const { return should_delay_; }

    [[gnu::noinline]] static void delay() {
        for (const os::Deadline deadline(delay_duration); !deadline.has_passed();) os::relax_cpu();
    }

    void record_poll(uint32_t completion_count, uint32_t requested_count, size_t peer_count) {
        const bool was_delayed = std::exchange(should_delay_, false);
        empty_poll_count_ = completion_count == 0 ? empty_poll_count_ + 1 : 0;
        if (peer_count != 1 || empty_poll_count_ > max_empty_poll_count ||
            (was_delayed && completion_count < std::min(requested_count, min_batch_size))) {
            stream_length_ = 0;
            return;
        }
        stream_length_ += completion_count;
        if (stream_length_ < min_stream_length || completion_count == requested_count) return;
        if (has_sent_.load(std::memory_order_relaxed)) {
            has_sent_.store(false, std::memory_order_relaxed);
            stream_length_ = 0;
            return;
        }
        should_delay_ = true;
    }

    static constexpr uint32_t min_stream_length = 256;

private:
    static constexpr os::Duration delay_duration = std::chrono::microseconds(2);
    /// More consecutive empty polls than this end a stream.
    static constexpr uint32_t max_empty_poll_count = 48;
    /// So does a delay that gathers fewer completions than this.
    static constexpr uint32_t min_batch_size = 4;

    uint64_t stream_length_ = 0;
    uint32_t empty_poll_count_ = 0;
    bool should_delay_ = false;
    [[maybe_unused]] std::array<std::byte, 64> padding_{};  // posting threads read has_sent_
    std::atomic<bool> has_sent_{false};
};

}  // namespace pinbell::verbs
