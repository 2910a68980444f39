// ibv_resize_cq() on a CQ that is in use.
#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

constexpr EndpointConfig small_cq_config{.cq_depth = 7, .has_channel = true};

// Leaves `count` unpolled CQEs in the local CQ, with wr_id starting at `first`.
void generate_cqes(const Endpoint& local, RemoteEndpoint& remote, std::uint64_t first,
                   std::uint64_t count) {
    for (std::uint64_t id = first; id < first + count; ++id) {
        local.cq.arm();
        local.qp.post(make_rdma_write(local.memory.get_word(), remote.memory).set_wr_id(id));
        local.cq.expect_event();
    }
}

void expect_ids(const Cq& cq, std::uint64_t first, std::uint64_t count) {
    for (std::uint64_t id = first; id < first + count; ++id) cq.expect_completion(id);
}

TEST(resize_cq, growing_preserves_wrapped_cqes_and_adds_capacity) {
    auto [remote, local] = EndpointPair(small_cq_config);
    generate_cqes(local, remote, 0, 5);
    expect_ids(local.cq, 0, 5);
    generate_cqes(local, remote, 5, 6);
    CHECK_EQ(ibv_resize_cq(local.cq.raw, 40), 0);
    CHECK_LE(40, local.cq.raw->cqe);
    generate_cqes(local, remote, 11, 34);
    expect_ids(local.cq, 5, 40);
}

TEST(resize_cq, shrinking_preserves_cqes_or_is_rejected) {
    auto [remote, local] = EndpointPair({.has_channel = true});
    generate_cqes(local, remote, 0, 20);
    const int depth = local.cq.raw->cqe;
    CHECK_EQ(ibv_resize_cq(local.cq.raw, 3), EINVAL);
    CHECK_EQ(local.cq.raw->cqe, depth);
    CHECK_EQ(ibv_resize_cq(local.cq.raw, 20), 0);
    CHECK(20 <= local.cq.raw->cqe && local.cq.raw->cqe < depth);
    expect_ids(local.cq, 0, 20);
}

TEST(resize_cq, resize_cq_enforces_reported_limits) {
    const Endpoint local;
    for (const int depth : {0, -1, local.query_device().max_cqe + 1}) {
        CHECK_EQ(ibv_resize_cq(local.cq.raw, depth), EINVAL);
    }
}

TEST(resize_cq, unpolled_recv_cqes_count_toward_minimum_size) {
    auto [remote, local] = EndpointPair();
    for (std::uint64_t id = 0; id < 20; ++id) {
        local.qp.post_recv(local.memory, id);
        remote.post_and_wait(make_send(remote.memory.get_word()));
    }
    CHECK_EQ(ibv_resize_cq(local.cq.raw, 3), EINVAL);
    expect_ids(local.cq, 0, 20);
}

TEST(resize_cq, cq_stays_armed) {
    auto [remote, local] = EndpointPair(small_cq_config);
    local.qp.post_recv(local.memory);
    local.cq.arm();
    CHECK_EQ(ibv_resize_cq(local.cq.raw, 100), 0);
    remote.post_and_wait(make_send(remote.memory.get_word()));
    local.cq.expect_event();
    local.cq.expect_completion();
}

TEST(resize_cq, preserved_cqes_still_free_sq_slots) {
    auto [remote, local] = EndpointPair({.has_channel = true, .queue_depth = 4});
    for (int round = 0; round < 10; ++round) {
        generate_cqes(local, remote, 0, 4);
        CHECK_EQ(ibv_resize_cq(local.cq.raw, round % 2 == 0 ? 4 : 100), 0);
        expect_ids(local.cq, 0, 4);
    }
}

TEST(resize_cq, no_cqe_is_lost_during_concurrent_polling) {
    EndpointPair pair;
    constexpr MessageStream stream{.message_count = 2000};
    MessageSink sink(pair.local, pair.local.qp, 16);
    stream.start(pair.remote, {});
    sink.receive_messages(1);
    const Thread poller([&] { sink.receive_messages(stream.message_count - 1); });
    for (int round = 0; round < 500 && !pair.remote.process.has_pending_input(); ++round) {
        CHECK_EQ(ibv_resize_cq(pair.local.cq.raw, round % 2 == 0 ? 16 : 300), 0);
    }
    CHECK_EQ(pair.remote.finish_task<ibv_wc_status>(), IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace sanity
