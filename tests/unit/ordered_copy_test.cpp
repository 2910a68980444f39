#include "link/ordered_copy.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

using namespace pinbell::link;

namespace {

constexpr size_t max_length_bytes = 3 * max_record_ordered_bytes;

}  // namespace

TEST(OrderedCopy, PiecesCoverEachByteOnceInAscendingOrderAndEndWithFlag) {
    std::vector<std::byte> bytes(max_length_bytes);
    for (size_t length = 1; length <= max_length_bytes; ++length) {
        const OrderedSegments segments({bytes.data(), length});
        std::byte* next = bytes.data();
        for (const iovec& segment : segments.get_segments()) {
            ASSERT_EQ(segment.iov_base, next) << length;
            next += segment.iov_len;
        }
        ASSERT_EQ(next, bytes.data() + length);
        ASSERT_EQ(segments.get_segments().back().iov_len, std::min(length, flag_bytes));
    }
}

TEST(OrderedCopy, EachRecordOfAShortWriteEndsWithItsOwnFlag) {
    std::vector<size_t> flags;
    for_each_ordered_chunk(3 * record_bytes, [&](size_t offset, size_t length) {
        if (length == flag_bytes) flags.push_back(offset);
    });
    EXPECT_EQ(flags, (std::vector<size_t>{56, 120, 184}));
}

TEST(OrderedCopy, CopiesExactlyTheRequestedBytes) {
    std::vector<std::byte> source(max_length_bytes + 8);
    std::ranges::generate(source,
                          [n = 0]() mutable { return static_cast<std::byte>(1 + n++ % 251); });
    for (size_t length = 0; length <= max_length_bytes; ++length) {
        std::vector<std::byte> destination(max_length_bytes + 16);
        std::vector<std::byte> expected = destination;
        std::copy_n(&source[length % 5], length, &expected[length % 7]);
        copy_in_order(&destination[length % 7], &source[length % 5], length);
        ASSERT_TRUE(destination == expected) << length;
    }
}

TEST(OrderedCopy, ChunksNeverSplitFinalFlag) {
    for (size_t remaining = 1; remaining < 4200; ++remaining) {
        const size_t chunk = get_chunk_length(remaining, 4096);
        ASSERT_TRUE(chunk > 0 && chunk <= 4096);
        ASSERT_TRUE(chunk == remaining || remaining - chunk >= flag_bytes) << remaining;
    }
}
