#include "os/deadline.hpp"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <thread>

#include "os/cpu.hpp"
#include "os/error.hpp"

namespace pinbell::os {

int Deadline::get_remaining_ms() const {
    const auto remaining = std::chrono::ceil<std::chrono::milliseconds>(time_ - Clock::now());
    return static_cast<int>(std::clamp<int64_t>(remaining.count(), 0, INT32_MAX));
}

Duration get_coarse_time() {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

void sleep_for(Duration duration) {
    const CancelGuard cancel_guard;
    std::this_thread::sleep_for(duration);
}

void Backoff::wait() {
    constexpr unsigned spin_count = 200;
    constexpr unsigned yields_per_sleep = 32;
    if (++round_count_ < spin_count) {
        relax_cpu();
    } else if (round_count_ % yields_per_sleep != 0) {
        sched_yield();
    } else {
        sleep_for(std::chrono::microseconds(20));
    }
}

}  // namespace pinbell::os
