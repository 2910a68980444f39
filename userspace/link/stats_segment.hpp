// The owner's side of the counters that `pinbell stat` reads.
#pragma once

#include "link/stats_layout.hpp"
#include "os/mapping.hpp"

namespace pinbell::link {

class StatsSegment {
public:
    StatsSegment();

    /// The counters of one QP.
    class QpStats {
    public:
        QpStats(StatsSegment& stats_segment, uint32_t qp_number);
        ~QpStats();
        QpStats(const QpStats&) = delete;
        QpStats& operator=(const QpStats&) = delete;

        /// Cumulative: they include earlier QPs that had the same endpoint index.
        ByteCounters& get_counters() const { return counters_; }
        /// Returns the counts of this QP alone.
        ByteCounters get_byte_counts() const;
        [[gnu::cold, gnu::noinline]] void count_error(ibv_wc_status status) const;

    private:
        const ByteCounters initial_counters_;
        ByteCounters& counters_;
        StatsLayout& layout_;
    };

private:
    StatsLayout& get_layout() const { return *mapping_.as<StatsLayout>(); }

    os::Descriptor file_;  // kept open, so that it can be found in /proc
    os::Mapping mapping_;
};

}  // namespace pinbell::link
