// Which WRs a post accepts, what it copies, and when queue slots are freed.
#include "verbs/fixture/endpoint.h"

namespace sanity {
namespace {

constexpr EndpointConfig inline_config{.inline_bytes = 256};

WorkRequest make_small_write(const Endpoint& local, const RemoteEndpoint& remote) {
    return make_rdma_write(local.memory.get_word(), remote.memory);
}

TEST(inline_data, buffer_needs_no_mr_and_is_reusable_after_post) {
    auto [remote, local] = EndpointPair(inline_config);
    std::uint8_t stack[256];
    for (const std::size_t size : {1U, 31U, 33U, 255U, 256U}) {
        const Span source = make_span(stack, size);
        remote.post_recv(remote.memory.first(size));
        source.fill_pattern(size);
        local.qp.post(make_send(source).add_flag(IBV_SEND_INLINE).set_unsignaled());
        local.qp.post(make_rdma_write(source, remote.memory.last(size)).add_flag(IBV_SEND_INLINE));
        source.fill_poison();
        local.cq.expect_completion();
        CHECK_EQ(remote.expect_completion().byte_len, size);
        remote.expect_pattern(remote.memory.first(size), size);
        remote.expect_pattern(remote.memory.last(size), size);
    }
}

TEST(inline_data, data_is_copied_when_wqe_is_deferred) {
    auto [remote, local] = EndpointPair(inline_config);
    std::uint8_t stack[200];
    const Span source = make_span(stack, sizeof stack);
    source.fill_pattern(1);
    local.qp.post(make_send(source.first(50))
                      .add_sge(source.last(150))
                      .add_flag(IBV_SEND_INLINE)
                      .set_wr_id(1));
    source.fill_pattern(2);
    local.qp.post(
        make_rdma_write(source, remote.memory.last(200)).add_flag(IBV_SEND_INLINE).set_wr_id(2));
    source.fill_poison();
    remote.post_recv(remote.memory.first(200));
    local.cq.expect_completion(1);
    local.cq.expect_completion(2);
    remote.expect_completion();
    remote.expect_pattern(remote.memory.first(200), 1);
    remote.expect_pattern(remote.memory.last(200), 2);
}

TEST(inline_data, data_over_max_inline_data_is_rejected) {
    auto [remote, local] = EndpointPair(inline_config);
    const std::size_t capacity = local.qp.query(IBV_QP_CAP).cap.max_inline_data;
    const Span source = local.memory.first(capacity);
    WorkRequest request = make_rdma_write(source, remote.memory).add_flag(IBV_SEND_INLINE);
    local.qp.post_and_wait(request);
    CHECK_NE(local.qp.try_post(request.add_sge(source.first(1))), 0);
    expect_traffic_succeeds(local, remote);
}

TEST(posting, wr_is_reusable_after_post) {
    auto [remote, local] = EndpointPair();
    local.memory.fill_pattern(0);
    WorkRequest request = make_send(local.memory.first(100)).set_wr_id(1);
    ibv_send_wr* bad_wr = nullptr;
    CHECK_EQ(ibv_post_send(local.qp.raw, request.get_send_wr(), &bad_wr), 0);
    *request.get_send_wr()->sg_list = {};
    *request.get_send_wr() = {};
    remote.post_recv(remote.memory);
    local.cq.expect_completion(1);
    CHECK_EQ(remote.expect_completion().byte_len, 100);
    remote.expect_pattern(remote.memory.first(100), 0);
}

TEST(posting, unsignaled_wrs_execute_without_cqe) {
    auto [remote, local] = EndpointPair();
    remote.store(remote.memory, 0);
    for (int i = 0; i < 9; ++i) {
        local.qp.post(make_fetch_add(local.memory.get_word(), remote.memory, 1).set_unsignaled());
    }
    local.qp.post_and_wait(make_fetch_add(local.memory.get_word(), remote.memory, 1).set_wr_id(1));
    CHECK_EQ(local.memory.load(), 9);
    local.cq.expect_no_completion();
}

TEST(posting, sq_sig_all_signals_every_wr) {
    auto [remote, local] = EndpointPair({.signal_all = true});
    local.qp.post_and_wait(make_small_write(local, remote).set_unsignaled());
}

TEST(posting, unsignaled_wqes_occupy_sq_slots) {
    skip_on_soft_roce("Soft-RoCE frees a slot as soon as its request is acknowledged");
    auto [remote, local] = EndpointPair({.queue_depth = 8});
    const std::uint32_t depth = local.qp.query(IBV_QP_CAP).cap.max_send_wr;
    for (std::uint32_t i = 0; i < depth; ++i)
        local.qp.post(make_small_write(local, remote).set_unsignaled());
    local.cq.expect_no_completion();
    CHECK_EQ(local.qp.try_post(make_small_write(local, remote)), ENOMEM);
}

TEST(posting, polling_frees_sq_slots_up_to_that_cqe) {
    skip_on_soft_roce("Soft-RoCE frees a slot as soon as its request is acknowledged");
    auto [remote, local] = EndpointPair({.queue_depth = 8});
    const std::uint32_t depth = local.qp.query(IBV_QP_CAP).cap.max_send_wr;
    const WorkRequest unsignaled = make_small_write(local, remote).set_unsignaled();
    for (std::uint32_t i = 0; i < depth; ++i)
        local.qp.post(i == 2 ? make_small_write(local, remote) : unsignaled);
    harness::sleep_ms(quiet_period_ms);
    CHECK_EQ(local.qp.try_post(unsignaled), ENOMEM);
    local.cq.expect_completion();
    for (int i = 0; i < 3; ++i) local.qp.post(unsignaled);
    CHECK_EQ(local.qp.try_post(unsignaled), ENOMEM);
}

TEST(posting, one_signaled_wr_per_sq_depth_suffices) {
    auto [remote, local] = EndpointPair({.queue_depth = 7});
    for (std::uint64_t round = 0; round < 200; ++round) {
        for (int i = 0; i < 6; ++i) local.qp.post(make_small_write(local, remote).set_unsignaled());
        local.qp.post_and_wait(make_small_write(local, remote).set_wr_id(round));
    }
}

TEST(posting, deferred_wqes_fill_sq) {
    auto [remote, local] = EndpointPair({.queue_depth = 7});
    const std::uint32_t depth = local.qp.query(IBV_QP_CAP).cap.max_send_wr;
    for (std::uint32_t i = 0; i < depth; ++i) local.qp.post(make_send(local.memory.get_word()));
    CHECK_EQ(local.qp.try_post(make_send(local.memory.get_word())), ENOMEM);
}

TEST(posting, full_rq_returns_enomem_until_cqe_is_polled) {
    auto [remote, local] = EndpointPair({.queue_depth = 7});
    const std::uint32_t depth = local.qp.query(IBV_QP_CAP).cap.max_recv_wr;
    for (std::uint32_t i = 0; i < depth; ++i) local.qp.post_recv(local.memory);
    CHECK_EQ(local.qp.try_post_recv({local.memory}), ENOMEM);
    remote.post_and_wait(make_send(remote.memory.get_word()));
    local.cq.expect_completion();
    local.qp.post_recv(local.memory);
}

TEST(posting, send_chain_executes_up_to_bad_wr) {
    auto [remote, local] = EndpointPair();
    local.memory.fill_pattern(0);
    const auto make_nth_write = [local_buffer = local.memory,
                                 remote_buffer = remote.memory](std::size_t i) {
        return make_rdma_write(local_buffer.get_word(i), remote_buffer.get_word(i)).set_wr_id(i);
    };
    WorkRequest chain[] = {make_nth_write(0), make_nth_write(1), make_nth_write(2),
                           make_nth_write(3)};
    while (chain[2].get_send_wr()->num_sge < WorkRequest::max_sge_count)
        chain[2].add_sge(local.memory.get_word());
    for (int i = 0; i < 3; ++i) chain[i].get_send_wr()->next = chain[i + 1].get_send_wr();
    ibv_send_wr* bad_wr = nullptr;
    CHECK_NE(ibv_post_send(local.qp.raw, chain[0].get_send_wr(), &bad_wr), 0);
    CHECK_EQ(bad_wr, chain[2].get_send_wr());
    local.cq.expect_completion(0);
    local.cq.expect_completion(1);
    local.cq.expect_no_completion();
    remote.run_task([](Endpoint& endpoint) {
        endpoint.memory.expect_pattern_only_in(endpoint.memory.first(16), 0);
    });
    expect_traffic_succeeds(local, remote);
}

TEST(posting, recv_chain_is_posted_up_to_bad_wr) {
    auto [remote, local] = EndpointPair();
    ibv_sge entries[WorkRequest::max_sge_count] = {local.memory.to_sge()};
    ibv_recv_wr chain[] = {{0, &chain[1], entries, 1},
                           {1, &chain[2], entries, 1},
                           {2, nullptr, entries, WorkRequest::max_sge_count}};
    ibv_recv_wr* bad_wr = nullptr;
    CHECK_NE(ibv_post_recv(local.qp.raw, chain, &bad_wr), 0);
    CHECK_EQ(bad_wr, &chain[2]);
    for (std::uint64_t id = 0; id < 2; ++id) {
        remote.post_and_wait(make_send(remote.memory.get_word()));
        local.cq.expect_completion(id);
    }
}

TEST(posting, unknown_opcode_or_negative_num_sge_is_rejected) {
    skip_on_soft_roce("Soft-RoCE's library checks neither");
    auto [remote, local] = EndpointPair();
    WorkRequest unknown = make_small_write(local, remote);
    unknown.get_send_wr()->opcode = IBV_WR_DRIVER1;
    CHECK_NE(local.qp.try_post(unknown), 0);
    WorkRequest negative = make_small_write(local, remote);
    negative.get_send_wr()->num_sge = -1;
    CHECK_NE(local.qp.try_post(negative), 0);
    expect_traffic_succeeds(local, remote);
}

TEST(posting, poll_cq_returns_at_most_num_entries) {
    auto [remote, local] = EndpointPair();
    for (std::uint64_t id = 0; id < 10; ++id)
        local.qp.post(make_small_write(local, remote).set_wr_id(id));
    ibv_wc batch[4] = {};
    CHECK_EQ(ibv_poll_cq(local.cq.raw, 0, batch), 0);
    std::uint64_t next = 0;
    CHECK(wait_until([&, cq = local.cq] {
        const int count = CHECK_OK(ibv_poll_cq(cq.raw, 3, batch));
        CHECK_LE(count, 3);
        for (int i = 0; i < count; ++i) CHECK_EQ(batch[i].wr_id, next++);
        return next == 10;
    }));
    CHECK_EQ(batch[3].qp_num, 0);
}

TEST(posting, send_and_recv_complete_on_their_own_cqs) {
    Endpoint local;
    const Cq receives = local.create_cq(4);
    const Qp qp = local.create_qp(local.cq, receives, {});
    qp.connect(qp.address);
    qp.post_recv(local.memory.get_word(1), 1);
    qp.post(make_send(local.memory.get_word()).set_wr_id(2));
    receives.expect_completion(1);
    local.cq.expect_completion(2);
}

}  // namespace
}  // namespace sanity
