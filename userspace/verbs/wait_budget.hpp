// Bounds the time for which one slow UD receiver delays a sender's other destinations.
#pragma once

#include <algorithm>

#include "os/deadline.hpp"

namespace pinbell::verbs {

/// A receiver that is occasionally descheduled loses nothing. One that is always slow exhausts the
/// budget, and then gets only min_timeout.
class WaitBudget {
public:
    os::Duration get_timeout() const {
        return std::max(min_timeout, has_expired() ? budget : budget - spent_);
    }

    void charge(os::Duration waited) {
        if (waited <= min_timeout) return;
        if (has_expired()) {
            period_start_ = os::Clock::now();
            spent_ = {};
        }
        spent_ += waited;
    }

private:
    static constexpr os::Duration min_timeout = std::chrono::milliseconds(1);
    static constexpr os::Duration budget = std::chrono::milliseconds(250);
    static constexpr os::Duration period = std::chrono::seconds(10);

    bool has_expired() const { return os::Clock::now() - period_start_ >= period; }

    os::Clock::time_point period_start_;
    os::Duration spent_{};
};

}  // namespace pinbell::verbs
