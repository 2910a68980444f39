// One sample of the counters of every process that uses pinbell.
#pragma once

#include <chrono>
#include <string>

#include "stat/module_stats.hpp"
#include "stat/process_stats.hpp"

namespace pinbell::statistics {

struct ProcessStats {
    pid_t pid = 0;  // 0 stands for all of a user's processes in other PID namespaces
    uid_t uid = 0;
    std::string name;                // arbitrary bytes
    std::optional<Traffic> traffic;  // empty if its stats segment is unreadable
    std::optional<double> bytes_per_second;
    uint64_t domain_count = 0;
    DomainCounters module_totals{};  // summed over the process's domains
};

struct StatsSample {
    std::chrono::steady_clock::time_point timestamp;
    bool has_module = false;
    std::vector<ProcessStats> processes;  // sorted by pid
};

// Sets `bytes_per_second` for the processes that are also in `previous_sample`.
StatsSample take_sample(const StatsSample& previous_sample);

}  // namespace pinbell::statistics
