#include "link/stats_segment.hpp"

#include <gtest/gtest.h>

namespace pinbell::link {
namespace {

TEST(StatsSegment, QpCountsExcludeEarlierQpsOfItsEndpoint) {
    StatsSegment stats_segment;
    StatsSegment::QpStats(stats_segment, 7).get_counters().add_bytes({Path::mapped, true, 100});

    const StatsSegment::QpStats successor(stats_segment, 7);
    successor.get_counters().add_bytes({Path::mapped, true, 5});
    EXPECT_EQ(successor.get_byte_counts().bytes[0], 5U);
    EXPECT_EQ(successor.get_byte_counts().module_bytes, 5U);
    EXPECT_EQ(successor.get_counters().bytes[0], 105U);
}

}  // namespace
}  // namespace pinbell::link
