// Deadlines, and polling with backoff for a condition that has no descriptor.
#pragma once

#include <chrono>

namespace pinbell::os {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::nanoseconds;

class Deadline {
public:
    explicit Deadline(Duration timeout) : time_(Clock::now() + timeout) {}
    static Deadline never() { return Deadline(std::chrono::years(100)); }

    Clock::time_point get_time_point() const { return time_; }
    bool has_passed() const { return Clock::now() >= time_; }
    /// Returns the earlier of this deadline and `timeout` from now.
    Deadline limit_to(Duration timeout) const {
        const Deadline other(timeout);
        return other.time_ < time_ ? other : *this;
    }
    /// Rounded up, for poll().
    int get_remaining_ms() const;

private:
    Clock::time_point time_;
};

/// The monotonic time at the last timer tick, which costs a quarter of Clock::now().
Duration get_coarse_time();

/// Not a cancellation point.
void sleep_for(Duration duration);

/// Spins, then yields, then also sleeps, so that a lock holder of lower priority can run.
class Backoff {
public:
    void wait();

private:
    unsigned round_count_ = 0;
};

/// Returns whether `condition` became true within `timeout`.
template <class Condition>
bool wait_until(Duration timeout, Condition&& condition) {
    if (condition()) return true;
    const auto deadline = Clock::now() + timeout;
    for (Backoff backoff;; backoff.wait()) {
        const bool has_expired = Clock::now() > deadline;
        if (condition()) return true;
        if (has_expired) return false;
    }
}

}  // namespace pinbell::os
