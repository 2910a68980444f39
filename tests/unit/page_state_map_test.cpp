#include "os/page_state_map.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

namespace pinbell::os {
namespace {

TEST(PageStateMap, MatchesAnArrayUnderRandomAssignments) {
    constexpr uint64_t address_count = 24;
    for (unsigned seed = 0; seed < 200; ++seed) {
        std::mt19937 random(seed);
        const auto pick_range = [&] {
            const uint64_t start = random() % address_count;
            return AddressRange{start, start + 1 + random() % (address_count - start)};
        };
        PageStateMap states(std::pmr::get_default_resource());
        std::array<PageState, address_count> expected{};
        for (int step = 0; step < 20; ++step) {
            const AddressRange range = pick_range();
            const auto state = static_cast<PageState>(random() % (step < 15 ? 3 : 4));
            states.assign(range, state);
            for (uint64_t address = range.start; address < range.end; ++address) {
                if (expected[address] != PageState::unmapped) expected[address] = state;
            }
            const AddressRange query = pick_range();
            ASSERT_EQ(
                states.get_most_restricted(query),
                *std::max_element(expected.begin() + query.start, expected.begin() + query.end));
            ASSERT_EQ(states.is_all_writable(), std::ranges::max(expected) == PageState::writable);
        }
    }
}

}  // namespace
}  // namespace pinbell::os
