#include "link/streaming_copy.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <vector>

using namespace pinbell::link;

TEST(StreamingCopy, MatchesMemmoveAtAnyAlignmentAndOverlap) {
    std::vector<std::byte> initial(1500);
    std::ranges::generate(initial,
                          [n = 0]() mutable { return static_cast<std::byte>(1 + n++ % 251); });
    for (const size_t length : {0, 1, 64, 65, 127, 128, 333}) {
        for (size_t offset = 0; offset < 1100; ++offset) {
            std::vector<std::byte> actual = initial;
            std::vector<std::byte> expected = initial;
            std::memmove(&expected[offset], &expected[501], length);
            copy_streaming(&actual[offset], &actual[501], length);
            ASSERT_TRUE(actual == expected) << length << " bytes to " << offset;
        }
    }
}
