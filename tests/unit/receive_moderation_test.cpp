#include "verbs/receive_moderation.hpp"

#include <gtest/gtest.h>

namespace pinbell::verbs {
namespace {

constexpr uint32_t poll_batch_size = 16;

/// Returns the number of polls that were delayed.
uint32_t poll_stream(ReceiveModeration& moderation, uint32_t completions_per_poll,
                     uint32_t empty_polls_between = 0, bool replies = false) {
    uint32_t delay_count = 0;
    for (uint32_t i = 0; i < 4 * ReceiveModeration::min_stream_length; ++i) {
        delay_count += moderation.should_delay();
        moderation.record_poll(completions_per_poll, poll_batch_size, 1);
        if (replies) moderation.record_send();
        for (uint32_t j = 0; j < empty_polls_between; ++j) {
            delay_count += moderation.should_delay();
            moderation.record_poll(0, poll_batch_size, 1);
        }
    }
    return delay_count;
}

TEST(ReceiveModeration, DelaysPollsThatCatchUpWithOneWayStream) {
    ReceiveModeration moderation;
    EXPECT_GT(poll_stream(moderation, 8), 3 * ReceiveModeration::min_stream_length);
}

TEST(ReceiveModeration, NeverDelaysReceiverThatIsBehind) {
    ReceiveModeration moderation;
    EXPECT_EQ(poll_stream(moderation, poll_batch_size), 0U);
}

TEST(ReceiveModeration, NeverDelaysReceiverThatReplies) {
    ReceiveModeration moderation;
    EXPECT_EQ(poll_stream(moderation, 8, 0, true), 0U);
}

TEST(ReceiveModeration, NeverDelaysSlowStream) {
    ReceiveModeration moderation;
    EXPECT_EQ(poll_stream(moderation, 1, 100), 0U);
}

TEST(ReceiveModeration, DelayThatGathersNoBatchEndsStream) {
    ReceiveModeration moderation;
    EXPECT_EQ(poll_stream(moderation, 1), 3U);
}

TEST(ReceiveModeration, SecondPeerEndsStream) {
    ReceiveModeration moderation;
    poll_stream(moderation, 8);
    ASSERT_TRUE(moderation.should_delay());
    moderation.record_poll(8, poll_batch_size, 2);
    EXPECT_FALSE(moderation.should_delay());
}

}  // namespace
}  // namespace pinbell::verbs
