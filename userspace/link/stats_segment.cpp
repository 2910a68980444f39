#include "link/stats_segment.hpp"

namespace pinbell::link {

StatsSegment::StatsSegment()
    : file_(os::create_memory_file(stats_file_name, sizeof(StatsLayout))),
      mapping_(file_, sizeof(StatsLayout), os::Protection::read_write) {
    os::seal_against_writers(file_);
    get_layout().version.store(stats_version, std::memory_order_relaxed);
}

StatsSegment::QpStats::QpStats(StatsSegment& stats_segment, uint32_t qp_number)
    : initial_counters_(
          stats_segment.get_layout().endpoint_counters[get_endpoint_index(qp_number)]),
      counters_(stats_segment.get_layout().endpoint_counters[get_endpoint_index(qp_number)]),
      layout_(stats_segment.get_layout()) {
    layout_.qp_count.fetch_add(1, std::memory_order_relaxed);
}

StatsSegment::QpStats::~QpStats() {
    layout_.qp_count.fetch_sub(1, std::memory_order_relaxed);
}

ByteCounters StatsSegment::QpStats::get_byte_counts() const {
    ByteCounters counts = counters_;
    for (size_t path = 0; path < path_count; ++path)
        counts.bytes[path] -= initial_counters_.bytes[path];
    counts.module_bytes -= initial_counters_.module_bytes;
    return counts;
}

void StatsSegment::QpStats::count_error(ibv_wc_status status) const {
    auto& counts = layout_.error_completions;
    counts[status < counts.size() ? status : IBV_WC_GENERAL_ERR].fetch_add(
        1, std::memory_order_relaxed);
}

}  // namespace pinbell::link
