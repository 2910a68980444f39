// Clock::now() for a caller that asks every few nanoseconds, and tolerates an error of 2 µs.
#pragma once

#include <cstdint>

#include "os/deadline.hpp"

namespace pinbell::os {

class CachedClock {
public:
    Clock::time_point get_time() {
#if defined(__x86_64__)
        // Unlike the clock's own read of the counter, this one waits for no earlier instruction.
        constexpr uint64_t max_age_cycles = 2048;
        const uint64_t cycles = __builtin_ia32_rdtsc();
        if (cycles - cycles_ < max_age_cycles) return time_;
        cycles_ = cycles;
#endif
        return get_exact_time();
    }

    /// Later calls of get_time() return no earlier time.
    Clock::time_point get_exact_time() {
        time_ = Clock::now();
        return time_;
    }

private:
    [[maybe_unused]] uint64_t cycles_ = 0;
    Clock::time_point time_;
};

}  // namespace pinbell::os
