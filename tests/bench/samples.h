// Helpers of the C++ benchmarks, which print one JSON object per sample for run.py to summarize.
#pragma once

#include <sched.h>

#include <chrono>
#include <cstdio>
#include <string>

#include "verbs/fixture/endpoint.h"

namespace bench {

using namespace sanity;
using Clock = std::chrono::steady_clock;

/// Threads and children that start later inherit the affinity.
inline void pin_to_cpu(int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    CHECK_OK(sched_setaffinity(0, sizeof set, &set));
}

inline double get_elapsed_ns(Clock::time_point start) {
    return std::chrono::duration<double, std::nano>(Clock::now() - start).count();
}

template <class Work>
double measure_ns(Work&& action) {
    const auto start = Clock::now();
    action();
    return get_elapsed_ns(start);
}

/// `baseline_value` must be measured immediately before or after `value`.
inline void print_sample(const std::string& title, const char* unit, double value,
                         const char* baseline_name = nullptr, double baseline_value = 0) {
    std::printf(R"({"work": "%s", "unit": "%s", "ours": %g, "against": {)", title.c_str(), unit,
                value);
    if (baseline_name) std::printf(R"("%s": %g)", baseline_name, baseline_value);
    std::puts("}}");
    std::fflush(stdout);
}

}  // namespace bench
