#include "verbs/queuing_policy.hpp"

#include <gtest/gtest.h>

using namespace std::chrono_literals;
using pinbell::verbs::QueuingPolicy;

namespace {

class Queuing : public testing::Test {
protected:
    /// Records 100 copies of 2 µs, each after `gap`.
    void record_copies(std::chrono::nanoseconds gap) {
        for (int i = 0; i < 100; ++i, now += gap + 2us)
            policy.record_direct_copy(now + gap, now + gap + 2us, 2000);
    }

    uint32_t count_backoff() {
        uint32_t count = 0;
        while (!policy.should_queue_notification()) ++count;
        return count;
    }

    QueuingPolicy policy;
    QueuingPolicy::TimePoint now{1s};
};

TEST_F(Queuing, BackToBackCopiesAreAStreamUntilAPause) {
    record_copies(100ns);
    EXPECT_TRUE(policy.has_stream(now));
    policy.start_streaming();
    EXPECT_TRUE(policy.continue_stream(now + 10us));
    EXPECT_FALSE(policy.continue_stream(now + 1ms));
    EXPECT_FALSE(policy.has_stream(now + 1ms));
}

TEST_F(Queuing, StreamEndsIfItIsSlowerThanDirectCopies) {
    record_copies(100ns);
    policy.start_streaming();
    const auto stream_requests = [&](std::chrono::nanoseconds interval) {
        for (int i = 0; i < 5000 && policy.continue_stream(now += interval); ++i)
            policy.record_queued_request(2000);
        return policy.is_streaming();
    };
    EXPECT_TRUE(stream_requests(1us));
    EXPECT_FALSE(stream_requests(4us));
    record_copies(100ns);
    EXPECT_FALSE(policy.has_stream(now));
}

TEST_F(Queuing, PingPongIsNotAStream) {
    record_copies(2us);
    EXPECT_FALSE(policy.has_stream(now));
}

TEST_F(Queuing, EarlyFailuresDoubleTheBackoffAndALongRunResetsIt) {
    count_backoff();
    for (const uint32_t expected : {16, 32, 64}) {
        policy.back_off(now);
        EXPECT_EQ(count_backoff(), expected);
    }
    for (int i = 0; i < 1000; ++i) policy.record_queued_request(8);
    policy.back_off(now);
    EXPECT_EQ(count_backoff(), 16U);
}

TEST_F(Queuing, StreamRestartsOnlyAfterTheBackoff) {
    record_copies(100ns);
    policy.back_off(now);
    EXPECT_FALSE(policy.has_stream(now));
    record_copies(100ns);
    EXPECT_TRUE(policy.has_stream(now));
}

}  // namespace
