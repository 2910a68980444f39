// The layout of the counters that `pinbell stat` reads. Only the owner writes them, and peers never
// receive the file.
#pragma once

#include <array>
#include <atomic>

#include "link/remote_memory.hpp"
#include "link/segment_layout.hpp"

namespace pinbell::link {

constexpr const char* stats_file_name = "pinbell-ledger";
/// Increment for any change to the layout.
constexpr uint32_t stats_version = 1;

/// Not atomic: they are written under a QP's lock, and other processes read them with read(2).
struct ByteCounters {
    std::array<uint64_t, path_count> bytes{};  // by Path
    uint64_t module_bytes = 0;

    void add_bytes(Path path, uint64_t length) { bytes[static_cast<size_t>(path)] += length; }
    void add_bytes(const Route& route) {
        add_bytes(route.path, route.length);
        if (route.via_module) module_bytes += route.length;
    }
};

struct StatsLayout {
    /// Avoids false sharing between threads that post to different QPs.
    struct alignas(64) PaddedCounters : ByteCounters {};

    std::atomic<uint32_t> version;  // 0 during initialization
    std::atomic<uint32_t> qp_count;
    std::array<std::atomic<uint64_t>, 32> error_completions;  // by ibv_wc_status
    /// By endpoint index. Never reset, so their sum includes destroyed QPs.
    std::array<PaddedCounters, endpoint_count> endpoint_counters;
};
static_assert(sizeof(StatsLayout::PaddedCounters) == 64);

}  // namespace pinbell::link
