// Messages from many peers into one shared receive queue.
#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

constexpr std::size_t large_bytes = 300 * kib;
constexpr EndpointConfig sender_config{.memory_bytes = large_bytes + kib, .timeout = 16};
constexpr EndpointConfig srq_config{.memory_bytes = large_bytes + kib, .srq_depth = 16};

TEST(srq_traffic, every_qp_type_delivers_every_size) {
    for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}) {
        auto [remote, local] =
            EndpointPair({.memory_bytes = large_bytes, .type = type, .srq_depth = 2});
        const std::size_t max_bytes = type == IBV_QPT_UD ? local.get_mtu_bytes() : 100 * kib;
        for (const std::size_t size : {0UL, 1UL, 33UL, 300UL, max_bytes / 5, max_bytes}) {
            expect_delivery(local, remote, size);
        }
    }
}

TEST(srq_traffic, large_send_scatters_without_target_polling) {
    auto [remote, local] = EndpointPair({.memory_bytes = 6 * mib, .timeout = 18, .srq_depth = 2});
    const Span front = local.memory.first(mib + 5);
    const Span back = local.memory.last(4 * mib);
    remote.fill_pattern(remote.memory, 0);
    CHECK_EQ(local.srq.try_post_recv({back, front}), 0);
    remote.post_and_wait(make_send(remote.memory.first(back.size + front.size)));
    CHECK_EQ(local.cq.expect_completion().byte_len, back.size + front.size);
    back.expect_pattern(0);
    local.memory.first(2 * mib).expect_pattern_only_in(front, back.size);
}

TEST(srq_traffic, wqes_are_consumed_in_order_and_cqes_report_qp_num) {
    RemoteEndpoint remotes[] = {RemoteEndpoint(), RemoteEndpoint(), RemoteEndpoint()};
    Endpoint local(srq_config);
    Qp qps[3];
    for (std::size_t i = 0; i < 3; ++i) qps[i] = connect_srq_sender(local, remotes[i]);
    for (std::uint64_t id = 0; id < 9; ++id) local.srq.post_recv(local.memory, id);
    for (std::uint64_t id = 0; id < 9; ++id) {
        remotes[id % 3].post_and_wait(make_send(remotes[id % 3].memory.get_word()));
        CHECK_EQ(local.cq.expect_completion(id).qp_num, qps[id % 3].address.qp_number);
    }
}

TEST(srq_traffic, cqe_goes_to_cq_of_receiving_qp) {
    RemoteEndpoint other;
    auto [remote, local] = EndpointPair(srq_config, sender_config);
    const Cq first = local.cq;
    local.cq = local.create_cq(4, local.create_channel());
    connect_srq_sender(local, other);
    local.srq.post_recv(local.memory);
    local.srq.post_recv(local.memory);
    local.cq.arm();
    remote.post_and_wait(make_send(remote.memory.first(1)));
    other.post_and_wait(make_send(other.memory.first(2)));
    local.cq.expect_event();
    CHECK_EQ(local.cq.wait_for_completion().byte_len, 2);
    CHECK_EQ(first.wait_for_completion().byte_len, 1);
}

TEST(srq_traffic, send_is_ordered_with_one_sided_requests) {
    auto [remote, local] = EndpointPair(sender_config, srq_config);
    const Span back = local.memory.last(large_bytes / 2);
    for (const std::size_t size : {8UL, 5000UL, large_bytes / 2}) {
        local.memory.first(size).fill_pattern(size);
        remote.post_recv(remote.memory);
        local.qp.post(make_send(local.memory.first(size)).set_unsignaled());
        local.qp.post_and_wait(make_rdma_read(back.first(size), remote.memory));
        back.first(size).expect_pattern(size);
    }
}

TEST(srq_traffic, send_waits_for_recv_wqe_and_is_not_overtaken) {
    auto [remote, local] = EndpointPair(sender_config, srq_config);
    const Span flag = remote.memory.last(8);
    local.memory.fill_pattern(0);
    local.qp.post(make_send(local.memory.get_word()).set_wr_id(1));
    local.qp.post(make_send(local.memory.first(large_bytes)).set_wr_id(2));
    local.qp.post(make_rdma_write(local.memory.get_word(), flag).set_wr_id(3));
    for (const std::size_t size : {8UL, large_bytes}) {
        local.cq.expect_no_completion();
        remote.expect_poison(flag);
        remote.post_recv(remote.memory.first(large_bytes));
        CHECK_EQ(remote.expect_completion().byte_len, size);
        local.cq.expect_completion(size == large_bytes ? 2 : 1);
    }
    local.cq.expect_completion(3);
    remote.expect_pattern(remote.memory.first(large_bytes), 0);
}

TEST(srq_traffic, write_with_imm_waits_for_recv_wqe_without_writing_its_buffer) {
    auto [remote, local] = EndpointPair(sender_config, srq_config);
    local.memory.fill_pattern(0);
    for (const std::size_t size : {0UL, 8UL, large_bytes}) {
        local.qp.post(make_rdma_write(local.memory.first(size), remote.memory).set_immediate(5));
        if (size == large_bytes) local.cq.expect_no_completion();
        remote.post_recv(remote.memory.last(kib), size);
        const ibv_wc received = remote.expect_completion(size);
        CHECK(received.opcode == IBV_WC_RECV_RDMA_WITH_IMM && received.imm_data == 5);
        CHECK_EQ(received.byte_len, size);
        remote.expect_pattern(remote.memory.first(size), 0);
        local.cq.expect_completion();
    }
    remote.expect_poison(remote.memory.last(kib));
}

TEST(srq_traffic, send_is_not_delivered_after_rnr_retries_are_exhausted) {
    for (const std::uint8_t retries : {0, 2}) {
        auto [remote, local] = EndpointPair({.rnr_retry = retries}, srq_config);
        remote.post_recv(remote.memory);
        for (std::uint64_t id = 0; id < 3; ++id)
            local.qp.post(make_send(local.memory.get_word()).set_wr_id(id));
        local.cq.expect_completion(0);
        local.cq.expect_completion(1, IBV_WC_RNR_RETRY_EXC_ERR);
        local.cq.expect_completion(2, IBV_WC_WR_FLUSH_ERR);
        remote.expect_completion();
        remote.post_recv(remote.memory);
        remote.expect_no_completion();
    }
}

TEST(srq_traffic, short_recv_buffer_fails_only_that_connection) {
    skip_on_soft_roce("Soft-RoCE gives another status for a short receive");
    for (const std::size_t size : {9UL, large_bytes}) {
        RemoteEndpoint oversized_sender(sender_config);
        auto [remote, local] = EndpointPair(srq_config, sender_config);
        const Qp killed_peer = connect_srq_sender(local, oversized_sender);
        oversized_sender.fill_pattern(oversized_sender.memory, 0);
        local.srq.post_recv(local.memory.first(size - 1), 1);
        oversized_sender.expect_failure(make_send(oversized_sender.memory.first(size)),
                                        IBV_WC_REM_INV_REQ_ERR);
        CHECK_EQ(local.cq.expect_completion(1, IBV_WC_LOC_LEN_ERR).qp_num,
                 killed_peer.address.qp_number);
        local.memory.subspan(size - 1, kib).expect_poison();
        killed_peer.wait_for_state(IBV_QPS_ERR);
        expect_delivery(remote, local);
    }
}

TEST(srq_traffic, competing_senders_deliver_once_and_in_order) {
    constexpr std::uint32_t sends_per_sender = 200;
    constexpr std::size_t max_bytes = 40 * kib;
    RemoteEndpoint remotes[] = {RemoteEndpoint(sender_config), RemoteEndpoint(sender_config),
                                RemoteEndpoint(sender_config), RemoteEndpoint(sender_config)};
    Endpoint local(srq_config);
    for (RemoteEndpoint& remote : remotes) connect_srq_sender(local, remote);
    MessageSink sink(local, local.qp, 3, max_bytes);
    std::uint32_t senders = 0;
    for (RemoteEndpoint& remote : remotes)
        MessageStream{senders++, sends_per_sender, max_bytes}.start(remote, {});
    sink.receive_messages(senders * sends_per_sender);
    for (RemoteEndpoint& remote : remotes)
        CHECK_EQ(remote.finish_task<ibv_wc_status>(), IBV_WC_SUCCESS);
}

TEST(srq_traffic, waiting_sender_does_not_block_its_other_qps) {
    auto [remote, local] = EndpointPair(sender_config, srq_config);
    const Qp other = local.create_qp(local.cq);
    remote.run_task([local_address = other.address](Endpoint& endpoint) {
        endpoint.qp = endpoint.create_qp(endpoint.cq);
        endpoint.qp.connect(local_address);
    });
    other.connect(remote.run_task([](Endpoint& endpoint) { return endpoint.qp.address; }));
    local.qp.post(make_send(local.memory.first(large_bytes)).set_wr_id(1));
    local.qp = other;
    expect_traffic_succeeds(local, remote);
}

TEST(srq_traffic, stream_continues_when_other_sender_is_stopped_then_killed) {
    RemoteEndpoint killed_peer(sender_config);
    auto [remote, local] = EndpointPair(srq_config, sender_config);
    connect_srq_sender(local, killed_peer);
    MessageSink sink(local, local.qp, 4, large_bytes);
    MessageStream{.sender_index = 0, .max_bytes = large_bytes}.start(killed_peer, {});
    sink.receive_from_sender(0, 12);
    killed_peer.process.stop();
    MessageStream{.sender_index = 1, .message_count = 40, .max_bytes = large_bytes}.start(remote,
                                                                                          {});
    sink.receive_from_sender(1, 40);
    killed_peer.process.kill();
    CHECK_EQ(remote.finish_task<ibv_wc_status>(), IBV_WC_SUCCESS);
}

TEST(srq_traffic, truncated_message_leaks_no_wqe) {
    skip_on_soft_roce("Soft-RoCE loses the receive that it had begun to fill");
    constexpr EndpointConfig huge_config{.memory_bytes = 8 * mib};
    RemoteEndpoint killed_peer(huge_config);
    auto [remote, local] =
        EndpointPair({.memory_bytes = 8 * mib, .srq_depth = 1}, EndpointConfig());
    const Qp killed_peer_qp = connect_srq_sender(local, killed_peer);
    local.srq.post_recv(local.memory, 1);
    killed_peer.start_task([](Endpoint& endpoint) {
        endpoint.memory.first(kib).fill_pattern(0);
        endpoint.qp.post_and_wait(make_send(endpoint.memory));
    });
    local.memory.first(1).wait_for_last_byte();
    killed_peer.process.kill();
    killed_peer_qp.set_state(IBV_QPS_ERR);
    // The WQE has completed, with any status, or is available for the next message.
    remote.start_task(
        [](Endpoint& endpoint) { endpoint.qp.post(make_send(endpoint.memory.get_word())); });
    CHECK_EQ(local.cq.wait_for_completion().wr_id, 1);
    remote.finish_task();
}

void expect_reservation_released(void (*abort_wait)(RemoteEndpoint&)) {
    RemoteEndpoint waiter(sender_config);
    auto [remote, local] = EndpointPair(srq_config, sender_config);
    connect_srq_sender(local, waiter);
    waiter.run_task([](Endpoint& endpoint) { endpoint.qp.post(make_send(endpoint.memory)); });
    waiter.expect_no_completion();
    abort_wait(waiter);
    local.srq.post_recv(local.memory);
    remote.post_and_wait(make_send(remote.memory.get_word()));
    CHECK_EQ(local.cq.expect_completion().qp_num, local.qp.address.qp_number);
}

TEST(srq_traffic, no_wqe_stays_reserved_for_killed_waiter) {
    expect_reservation_released([](RemoteEndpoint& waiter) { waiter.process.kill(); });
}

TEST(srq_traffic, no_wqe_stays_reserved_for_waiter_in_err) {
    expect_reservation_released([](RemoteEndpoint& waiter) { waiter.set_state(IBV_QPS_ERR); });
}

TEST(srq_traffic, no_wqe_stays_reserved_for_dropped_uc_request) {
    skip_on_soft_roce("Soft-RoCE uses up the receive");
    RemoteEndpoint unreliable(uc_config);
    auto [remote, local] = EndpointPair(srq_config, sender_config);
    const Qp target = local.create_qp(local.cq, local.cq, uc_config, local.srq);
    target.connect(unreliable.qp.address);
    unreliable.connect(target.address);
    local.srq.post_recv(local.memory);
    unreliable.post_and_wait(
        make_rdma_write(unreliable.memory.get_word(), local.memory.with_key(0)).set_immediate(1));
    local.cq.expect_no_completion();
    remote.post_and_wait(make_send(remote.memory.get_word()));
    CHECK_EQ(local.cq.expect_completion().qp_num, local.qp.address.qp_number);
}

TEST(srq_traffic, no_wqe_is_reserved_for_request_read_after_sender_exit) {
    skip_on_soft_roce("Soft-RoCE delivers to a stopped process");
    RemoteEndpoint target(srq_config);
    RemoteEndpoint killed_peer(sender_config);
    RemoteEndpoint survivor(sender_config);
    for (RemoteEndpoint* remote : {&killed_peer, &survivor}) {
        remote->connect(target.run_task([from = remote->qp.address](Endpoint& endpoint) {
            const Qp pair =
                endpoint.create_qp(endpoint.cq, endpoint.cq, sender_config, endpoint.srq);
            pair.connect(from);
            return pair.address;
        }));
        target.run_task([](Endpoint& endpoint) { endpoint.srq.post_recv(endpoint.memory); });
        remote->post_and_wait(make_send(remote->memory));
        target.expect_completion();
    }
    target.run_task([](Endpoint& endpoint) { endpoint.srq.post_recv(endpoint.memory); });
    target.process.stop();
    killed_peer.run_task([](Endpoint& endpoint) { endpoint.qp.post(make_send(endpoint.memory)); });
    killed_peer.process.kill();
    target.process.resume();
    target.expect_no_completion();
    survivor.post_and_wait(make_send(survivor.memory.get_word()));
    target.expect_completion();
}

TEST(srq_traffic, completed_sends_survive_sender_exit) {
    auto [remote, local] = EndpointPair(srq_config, sender_config);
    MessageSink sink(local, local.qp, 9, large_bytes);
    MessageStream{.message_count = 9, .max_bytes = large_bytes}.start(remote, {});
    CHECK_EQ(remote.finish_task<ibv_wc_status>(), IBV_WC_SUCCESS);
    remote.process.kill();
    sink.receive_messages(9);
}

TEST(srq_traffic, send_to_stopped_target_completes_on_resume_and_fails_on_exit) {
    skip_unless_pinbell("an adapter delivers to a stopped process");
    auto [remote, local] = EndpointPair(sender_config, srq_config);
    remote.post_recv(remote.memory);
    remote.process.stop();
    local.qp.post(make_send(local.memory));
    remote.process.resume();
    local.cq.expect_completion();
    remote.expect_completion();
    remote.process.stop();
    local.qp.post(make_send(local.memory.get_word()));
    remote.process.kill();
    local.cq.expect_completion(0, IBV_WC_RETRY_EXC_ERR);
}

void expect_traffic_to_end(void (*tear_down)(Endpoint&, MessageSink&)) {
    for (const std::size_t max_bytes : {24UL, large_bytes}) {
        auto [remote, local] = EndpointPair(srq_config, streaming_config);
        MessageSink sink(local, local.qp, 15, max_bytes);
        MessageStream{.max_bytes = max_bytes}.start(remote, {});
        sink.receive_messages(20);
        tear_down(local, sink);
        sink.memory.fill_poison();
        local.srq.post_recv(sink.memory);  // in case the sender has used up the others
        CHECK_NE(remote.finish_task<ibv_wc_status>(), IBV_WC_SUCCESS);
        sink.memory.expect_poison();
    }
}

TEST(srq_traffic, no_write_after_destroy_qp) {
    expect_traffic_to_end([](Endpoint& local, MessageSink&) { local.destroy(local.qp.raw); });
}

TEST(srq_traffic, no_write_after_dereg_mr) {
    expect_traffic_to_end(
        [](Endpoint& local, MessageSink& sink) { local.destroy(sink.memory.mr); });
}

TEST(srq_traffic, threads_with_own_cqs_share_one_srq) {
    constexpr std::uint32_t sends_per_sender = 200;
    RemoteEndpoint remotes[parallel_thread_count] = {RemoteEndpoint(), RemoteEndpoint(),
                                                     RemoteEndpoint(), RemoteEndpoint()};
    Endpoint local({.srq_depth = 2 * parallel_thread_count});
    Cq cqs[parallel_thread_count];
    for (std::size_t i = 0; i < parallel_thread_count; ++i) {
        cqs[i] = local.cq = local.create_cq(4 * parallel_thread_count);
        connect_srq_sender(local, remotes[i]);
        MessageStream{.message_count = sends_per_sender}.start(remotes[i], {});
    }
    run_in_parallel([&](std::size_t thread) {
        local.srq.post_recv(local.memory.get_slot(thread, kib), thread);
        for (std::uint32_t number = 0; number < sends_per_sender; ++number) {
            const ibv_wc received = cqs[thread].wait_for_completion();
            CHECK(received.status == IBV_WC_SUCCESS && received.imm_data == number);
            local.srq.post_recv(local.memory.get_slot(received.wr_id, kib), received.wr_id);
        }
    });
    for (RemoteEndpoint& remote : remotes)
        CHECK_EQ(remote.finish_task<ibv_wc_status>(), IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace sanity
