#include "link/range_allocator.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

using pinbell::link::RangeAllocator;

TEST(RangeAllocator, FailsWhenNoRangeFits) {
    RangeAllocator ranges(100);
    EXPECT_EQ(ranges.allocate(101), std::nullopt);
    EXPECT_EQ(ranges.allocate(100), 0U);
    EXPECT_EQ(ranges.allocate(1), std::nullopt);
}

TEST(RangeAllocator, NeverOverlapsAndCoalescesFreedRanges) {
    constexpr uint64_t capacity = 10'000;
    RangeAllocator ranges(capacity);
    std::vector<bool> used(capacity);
    std::vector<std::pair<uint64_t, uint64_t>> allocations;
    std::mt19937 random(1);
    for (int step = 0; step < 20'000; ++step) {
        const uint64_t length = 1 + random() % 200;
        if (const auto offset = random() % 2 == 0 ? ranges.allocate(length) : std::nullopt) {
            for (uint64_t i = *offset; i < *offset + length; ++i) {
                ASSERT_FALSE(used.at(i));
                used[i] = true;
            }
            allocations.emplace_back(*offset, length);
        } else if (!allocations.empty()) {
            std::swap(allocations[random() % allocations.size()], allocations.back());
            ranges.free(allocations.back().first, allocations.back().second);
            std::fill_n(used.begin() + allocations.back().first, allocations.back().second, false);
            allocations.pop_back();
        }
    }
    for (const auto& [offset, length] : allocations) ranges.free(offset, length);
    EXPECT_EQ(ranges.allocate(capacity), 0U);
}
