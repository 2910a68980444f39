// Decides whether a QP's WRITEs and READs on the copied path go through the ring instead, where the
// responder executes them without a system call. That is cheaper only if the responder runs soon.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "os/deadline.hpp"

namespace pinbell::verbs {

class QueuingPolicy {
public:
    using TimePoint = os::Clock::time_point;

    /// While a stream runs, the responder makes progress well within this time.
    static constexpr os::Duration stream_timeout = std::chrono::microseconds(30);

    /// Call once for each WRITE with immediate data that could be queued outside a stream.
    bool should_queue_notification() {
        if (direct_notification_count_ == 0) return true;
        --direct_notification_count_;
        return false;
    }

    /// For a direct copy that was not the QP's only outstanding request. In a stream the requester
    /// spends most of its time copying, whereas in a ping-pong it also waits for the peer's copy.
    void record_direct_copy(TimePoint start, TimePoint end, uint32_t length) {
        if (2 * (start - last_request_) > end - start) start_sample(start);
        sample_bytes_ += length;
        last_request_ = end;
    }

    /// Whether the direct copies have formed a stream of at least min_stream_duration.
    bool has_stream(TimePoint now) const {
        return now >= backoff_end_ && now - last_request_ < max_stream_gap &&
               last_request_ - sample_start_ >= min_stream_duration;
    }

    /// The responder has answered a probe.
    void start_streaming() {
        // The first sample includes the wake-up and cold caches, and so is too low. If this
        // estimate ends the stream, the backoff provides an exact one.
        const double rate = finish_sample();
        if (slow_sample_count_ == max_slow_sample_count) {
            direct_rate_ = rate;
        } else if (direct_rate_ < rate) {
            direct_rate_ = 1.5 * rate;
        }
        slow_sample_count_ = 0;
        is_streaming_ = true;
    }
    bool is_streaming() const { return is_streaming_; }

    /// Returns whether the stream goes on. After a pause the responder may be asleep; and between
    /// distant cores, two copies of a large request can take longer than the system call.
    bool continue_stream(TimePoint now) {
        if (!is_streaming_) return false;
        const bool has_paused = now - std::exchange(last_request_, now) >= max_stream_gap;
        if (!has_paused && now - sample_start_ >= sample_duration) [[unlikely]] {
            slow_sample_count_ = finish_sample() < direct_rate_ ? slow_sample_count_ + 1 : 0;
            if (slow_sample_count_ == max_slow_sample_count)
                backoff_end_ = now + slow_backoff_period;
        }
        if (has_paused || slow_sample_count_ == max_slow_sample_count) stop_streaming(now);
        return is_streaming_;
    }

    void record_queued_request(uint32_t length) {
        ++queued_count_;
        sample_bytes_ += length;
    }

    /// Restarts the timeout: the responder has made progress, or had nothing to do.
    void record_progress(TimePoint now) { last_progress_ = now; }
    bool has_timed_out(TimePoint now) const {
        return now - last_progress_ >= (is_streaming_ ? stream_timeout : wakeup_timeout);
    }

    /// The responder has timed out. Each early failure doubles the backoff. That of notifications
    /// is a count, since they may be further apart than any period.
    void back_off(TimePoint now) {
        if (std::exchange(queued_count_, 0) >= min_successful_count) failure_count_ = 0;
        backoff_end_ = now + min_backoff_period * (1 << std::min(failure_count_, 7U));
        direct_notification_count_ = min_backoff_count << std::min(failure_count_, 12U);
        ++failure_count_;
        stop_streaming(now);
    }

private:
    void start_sample(TimePoint now) {
        sample_start_ = now;
        sample_bytes_ = 0;
    }

    /// Returns the sample's bytes per nanosecond, and starts the next.
    double finish_sample() {
        const auto duration = os::Duration(last_request_ - sample_start_);
        const double rate =
            static_cast<double>(sample_bytes_) / static_cast<double>(duration.count());
        start_sample(last_request_);
        return rate;
    }

    void stop_streaming(TimePoint now) {
        is_streaming_ = false;
        last_request_ = now;
        start_sample(now);
    }

    /// For a WRITE with immediate data, which the responder executes when it wakes and polls.
    static constexpr os::Duration wakeup_timeout = std::chrono::microseconds(500);
    static constexpr os::Duration min_stream_duration = std::chrono::microseconds(50);
    static constexpr os::Duration max_stream_gap = std::chrono::microseconds(50);
    static constexpr os::Duration sample_duration = std::chrono::microseconds(300);
    static constexpr uint32_t max_slow_sample_count = 3;
    static constexpr os::Duration slow_backoff_period = std::chrono::milliseconds(30);
    static constexpr uint32_t min_successful_count = 512;
    static constexpr os::Duration min_backoff_period = std::chrono::microseconds(100);
    static constexpr uint32_t min_backoff_count = 16;

    TimePoint sample_start_;  // of the current run of direct copies, or of a part of the stream
    uint64_t sample_bytes_ = 0;
    double direct_rate_ = 0;
    uint32_t slow_sample_count_ = 0;  // consecutive samples that were slower than direct_rate_
    TimePoint last_request_;
    TimePoint last_progress_;
    uint64_t queued_count_ = 0;  // since the last back_off()
    TimePoint backoff_end_;
    uint32_t failure_count_ = 0;
    uint32_t direct_notification_count_ = min_backoff_count;
    bool is_streaming_ = false;
};

}  // namespace pinbell::verbs
