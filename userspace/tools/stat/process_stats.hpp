// Reads each process's stats segment through /proc. This needs no lock and no cooperation from the
// process, so it also works on a stopped one.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <map>

namespace pinbell::statistics {

inline constexpr std::array path_names{"mapped", "copied", "assisted", "queued"};

// Totals since the process opened the device.
struct Traffic {
    uint64_t qp_count = 0;                            // current, not cumulative
    std::array<uint64_t, path_names.size()> bytes{};  // by path
    uint64_t module_bytes = 0;
    std::map<int, uint64_t> error_completions;  // by ibv_wc_status

    uint64_t get_total_bytes() const;
    // Excludes flush errors: they follow another error, or an orderly shutdown.
    uint64_t get_error_count() const;
};

// Covers the processes that have the device open and whose /proc/PID/fd this user can read.
std::map<pid_t, Traffic> read_process_stats();

}  // namespace pinbell::statistics
