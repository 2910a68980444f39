// UC transport, and the error handling that it shares with UD.
#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

constexpr std::size_t large_bytes = 100 * kib;
constexpr EndpointConfig large_config{.memory_bytes = 2 * large_bytes, .type = IBV_QPT_UC};
constexpr std::size_t sizes[] = {0, 1, 33, 300, 5000, large_bytes};

TEST(uc, send_is_delivered_at_every_size) {
    auto [remote, local] = EndpointPair(large_config);
    for (const std::size_t size : sizes) expect_delivery(local, remote, size);
}

TEST(uc, write_is_delivered_at_every_size_without_target_polling) {
    auto [remote, local] = EndpointPair(large_config);
    remote.fill_pattern(remote.memory, 0);
    for (const std::size_t size : sizes) {
        const Span target = local.memory.subspan(3, size + 1);
        local.memory.fill_poison();
        remote.post_and_wait(make_rdma_write(remote.memory.first(target.size), target));
        target.wait_for_last_byte();
        local.memory.expect_pattern_only_in(target, 0);
    }
}

TEST(uc, send_and_write_carry_immediate_data) {
    auto [remote, local] = EndpointPair(uc_config);
    local.memory.fill_pattern(0);
    remote.post_recv(remote.memory, 1);
    remote.post_recv({}, 2);
    local.qp.post_and_wait(make_send(local.memory.first(20)).set_immediate(11));
    local.qp.post_and_wait(
        make_rdma_write(local.memory.first(3000), remote.memory.last(3000)).set_immediate(12));
    const ibv_wc sent = remote.expect_completion(1);
    CHECK(sent.opcode == IBV_WC_RECV && sent.imm_data == 11 && sent.byte_len == 20);
    const ibv_wc written = remote.expect_completion(2);
    CHECK(written.opcode == IBV_WC_RECV_RDMA_WITH_IMM && written.imm_data == 12);
    CHECK_EQ(written.byte_len, 3000);
    remote.expect_pattern(remote.memory.last(3000), 0);
}

TEST(uc, read_and_atomics_are_rejected) {
    skip_on_soft_roce("Soft-RoCE checks the opcode only as it runs the request");
    auto [remote, local] = EndpointPair(uc_config);
    const Span local_buffer = local.memory.get_word();
    for (const WorkRequest& request : {make_rdma_read(local_buffer, remote.memory),
                                       make_fetch_add(local_buffer, remote.memory, 1),
                                       make_compare_swap(local_buffer, remote.memory, 0, 1)}) {
        CHECK_NE(local.qp.try_post(request), 0);
    }
    expect_delivery(local, remote);
}

TEST(uc, denied_write_is_dropped_and_qp_stays_usable) {
    auto [remote, local] = EndpointPair(uc_config);
    const Span remote_buffer = remote.memory.first(3000);
    const Span read_only = remote.run_task(
        [=](Endpoint& endpoint) { return endpoint.register_memory(remote_buffer, 0); });
    const Span too_short = remote.run_task(
        [=](Endpoint& endpoint) { return endpoint.register_memory(remote_buffer.first(2999)); });
    local.memory.fill_pattern(0);
    for (const Span& target : {remote_buffer.with_key(0), read_only, too_short}) {
        local.qp.post_and_wait(make_rdma_write(local.memory.first(remote_buffer.size), target));
        expect_delivery(local, remote);
    }
    remote.expect_poison(remote_buffer);
}

TEST(uc, denied_write_with_imm_consumes_no_recv_wqe) {
    auto [remote, local] = EndpointPair(uc_config);
    remote.post_recv(remote.memory);
    local.qp.post_and_wait(
        make_rdma_write(local.memory.get_word(), remote.memory.with_key(0)).set_immediate(1));
    local.qp.post_and_wait(make_send(local.memory.get_word()).set_immediate(2));
    CHECK_EQ(remote.expect_completion().imm_data, 2);
}

TEST(uc, rc_destination_qp_receives_nothing) {
    auto [remote, local] = EndpointPair(uc_config, EndpointConfig());
    local.memory.fill_pattern(0);
    remote.post_recv(remote.memory);
    local.qp.post_and_wait(make_send(local.memory.get_word()));
    local.qp.post_and_wait(make_rdma_write(local.memory.get_word(), remote.memory));
    remote.expect_no_completion();
    remote.expect_poison(remote.memory);
}

// Runs `check(local, remote, send)` on UC and on UD. `send` is a 100-byte SEND to `remote`.
template <class Check>
void for_uc_and_ud(Check check) {
    for (EndpointConfig config : {uc_config, ud_config}) {
        const ScopedTrace trace("on %s", config.type == IBV_QPT_UC ? "UC" : "UD");
        config.has_channel = true;
        EndpointPair pair(config);
        pair.local.memory.fill_pattern(0);
        const Destination to = pair.local.create_destination(pair.remote.qp.address);
        check(pair.local, pair.remote, make_send(pair.local.memory.first(100)).set_destination(to));
    }
}

WorkRequest corrupt_lkey(WorkRequest request) {
    request.get_send_wr()->sg_list->lkey ^= 0x5a'5a00;
    return request;
}

TEST(unreliable, message_without_recv_wqe_is_dropped) {
    for_uc_and_ud([](Endpoint& local, RemoteEndpoint& remote, const WorkRequest& send) {
        local.qp.post_and_wait(send);
        remote.expect_no_completion();
        expect_delivery(local, remote);
    });
}

TEST(unreliable, messages_to_exited_destroyed_or_failed_peer_are_dropped) {
    void (*const teardowns[])(RemoteEndpoint&) = {
        [](RemoteEndpoint& remote) { remote.process.kill(); },
        [](RemoteEndpoint& remote) { remote.destroy(remote.qp.raw); },
        [](RemoteEndpoint& remote) { remote.set_state(IBV_QPS_ERR); }};
    for (const auto tear_down : teardowns) {
        for_uc_and_ud([=](Endpoint& local, RemoteEndpoint& remote, const WorkRequest& send) {
            expect_delivery(local, remote);
            remote.post_recv(remote.memory);
            tear_down(remote);
            for (int i = 0; i < 100; ++i) local.qp.post_and_wait(send);
            CHECK_EQ(local.qp.query_state(), IBV_QPS_RTS);
            if (!remote.process.has_ended()) remote.expect_poison(remote.memory.first(kib));
        });
    }
}

TEST(unreliable, first_message_to_exited_process_is_dropped) {
    for_uc_and_ud([](Endpoint& local, RemoteEndpoint& remote, const WorkRequest& send) {
        remote.process.kill();
        local.qp.post_and_wait(send);
    });
}

TEST(unreliable, completed_send_survives_sender_exit) {
    for_uc_and_ud([](Endpoint& local, RemoteEndpoint& remote, const WorkRequest&) {
        local.qp.post_recv(local.memory);
        remote.fill_pattern(remote.memory, 7);
        remote.post_and_wait(make_send(remote.memory.first(100))
                                 .set_destination(remote.create_destination(local.qp.address)));
        remote.process.kill();
        local.cq.expect_completion();
        local.memory.subspan(local.qp.get_payload_offset(), 100).expect_pattern(7);
    });
}

TEST(uc, short_recv_buffer_fails_only_receiver) {
    skip_on_soft_roce("Soft-RoCE gives another status for a short receive");
    auto [remote, local] = EndpointPair(uc_config);
    remote.post_recv(remote.memory.first(99));
    local.qp.post_and_wait(make_send(local.memory.first(100)));
    remote.expect_completion(0, IBV_WC_LOC_LEN_ERR);
    remote.expect_poison(remote.memory.subspan(99, kib));
    CHECK_EQ(local.qp.query_state(), IBV_QPS_RTS);
}

TEST(unreliable, recv_with_invalid_lkey_fails_only_receiver) {
    skip_on_soft_roce("Soft-RoCE gives other statuses for an invalid local SGE");
    for_uc_and_ud([](Endpoint& local, RemoteEndpoint& remote, const WorkRequest& send) {
        remote.post_recv(remote.memory.with_key(0));
        local.qp.post_and_wait(send);
        remote.expect_completion(0, IBV_WC_LOC_PROT_ERR);
        remote.expect_poison(remote.memory);
    });
}

TEST(unreliable, solicited_message_wakes_sleeping_receiver) {
    for_uc_and_ud([](Endpoint& local, RemoteEndpoint& remote, const WorkRequest&) {
        WorkRequest send = make_send(remote.memory.get_word())
                               .set_destination(remote.create_destination(local.qp.address));
        local.qp.post_recv(local.memory, 1);
        local.qp.post_recv(local.memory, 2);
        local.cq.arm(true);
        remote.post_and_wait(send);
        local.cq.expect_no_event();
        remote.post_and_wait(send.add_flag(IBV_SEND_SOLICITED));
        local.cq.expect_event();
        local.cq.expect_completion(1);
        local.cq.expect_completion(2);
    });
}

TEST(unreliable, first_message_wakes_receiver_that_armed_earlier) {
    for_uc_and_ud([](Endpoint& local, RemoteEndpoint& remote, const WorkRequest& send) {
        remote.run_task([](Endpoint& endpoint) { endpoint.cq.arm(); });
        remote.post_recv(remote.memory);
        remote.start_task([](Endpoint& endpoint) { endpoint.cq.expect_event(); });
        local.qp.post_and_wait(send);
        remote.finish_task();
        remote.expect_completion();
    });
}

TEST(unreliable, failed_send_enters_sqe_until_modified_to_rts) {
    skip_on_soft_roce("Soft-RoCE has no SQE state");
    for_uc_and_ud([](Endpoint& local, RemoteEndpoint& remote, WorkRequest send) {
        local.qp.post(corrupt_lkey(send).set_wr_id(1).set_unsignaled());
        local.qp.post(send.set_wr_id(2));
        local.cq.expect_completion(1, IBV_WC_LOC_PROT_ERR);
        local.cq.expect_completion(2, IBV_WC_WR_FLUSH_ERR);
        CHECK_EQ(local.qp.query_state(), IBV_QPS_SQE);
        local.qp.post_and_wait(send, IBV_WC_WR_FLUSH_ERR);
        expect_delivery(remote, local);
        local.qp.set_state(IBV_QPS_RTS);
        expect_delivery(local, remote);
    });
}

TEST(unreliable, err_flushes_recv_wqes_kept_in_sqe) {
    skip_on_soft_roce("Soft-RoCE has no SQE state");
    for_uc_and_ud([](Endpoint& local, RemoteEndpoint&, const WorkRequest& send) {
        local.qp.post_recv(local.memory, 1);
        local.qp.post_and_wait(corrupt_lkey(send), IBV_WC_LOC_PROT_ERR);
        local.qp.set_state(IBV_QPS_ERR);
        local.cq.expect_completion(1, IBV_WC_WR_FLUSH_ERR);
    });
}

TEST(unreliable, message_sent_before_reset_is_not_delivered_after_it) {
    skip_on_soft_roce("Soft-RoCE leaves completions in the queue");
    for_uc_and_ud([](Endpoint& local, RemoteEndpoint& remote, const WorkRequest& send) {
        remote.post_recv(remote.memory, 1);
        remote.post_recv(remote.memory, 2);
        local.qp.post_and_wait(send);
        remote.set_state(IBV_QPS_RESET);
        local.qp.set_state(IBV_QPS_RESET);
        connect(local, remote);
        expect_delivery(local, remote);
    });
}

}  // namespace
}  // namespace sanity
