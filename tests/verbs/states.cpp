// The QP state machine, and addressing.
#include <csignal>

#include "verbs/fixture/endpoint.h"

namespace sanity {
namespace {

constexpr EndpointConfig short_timeout_config{.timeout = 10, .retry_count = 2};

// Returns a QP in `state`, connected to itself.
Qp create_qp_in_state(Endpoint& local, ibv_qp_state state) {
    const Qp qp = local.create_qp(local.cq);
    qp.connect(qp.address, state);
    if (state > IBV_QPS_RTS) qp.set_state(state);
    CHECK(wait_until([&] { return qp.query().sq_draining == 0; }));
    return qp;
}

void expect_rejected(const Qp& qp, const QpTransition& transition,
                     SourceLocation location = SourceLocation()) {
    const ibv_qp_state before = qp.query_state();
    const int result = qp.try_modify(transition);
    if (result == EINVAL && qp.query_state() == before) return;
    harness::fail_test(
        location, "transition from %d to %d with mask %#x returned %d in state %d; expected EINVAL",
        before, transition.attributes.qp_state, transition.mask, result, qp.query_state());
}

TEST(states, qp_transitions_from_reset_to_rts) {
    const Endpoint local;
    CHECK_EQ(local.qp.query_state(), IBV_QPS_RESET);
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        local.qp.modify(local.qp.make_transition(state, local.qp.address));
        CHECK_EQ(local.qp.raw->state, state);
        CHECK_EQ(local.qp.query_state(), state);
    }
}

TEST(states, every_state_transitions_to_err_and_reset) {
    Endpoint local;
    for (const ibv_qp_state from :
         {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_ERR}) {
        for (const ibv_qp_state to : {IBV_QPS_ERR, IBV_QPS_RESET}) {
            const Qp qp = create_qp_in_state(local, from);
            qp.set_state(to);
            CHECK_EQ(qp.query_state(), to);
        }
    }
}

TEST(states, illegal_transitions_are_rejected) {
    constexpr ibv_qp_state illegal[][2] = {
        {IBV_QPS_RESET, IBV_QPS_RTR}, {IBV_QPS_RESET, IBV_QPS_RTS}, {IBV_QPS_RESET, IBV_QPS_SQD},
        {IBV_QPS_INIT, IBV_QPS_RTS},  {IBV_QPS_INIT, IBV_QPS_SQD},  {IBV_QPS_RTR, IBV_QPS_INIT},
        {IBV_QPS_RTR, IBV_QPS_RTR},   {IBV_QPS_RTR, IBV_QPS_SQD},   {IBV_QPS_RTS, IBV_QPS_INIT},
        {IBV_QPS_RTS, IBV_QPS_RTR},   {IBV_QPS_RTS, IBV_QPS_SQE},   {IBV_QPS_RTS, IBV_QPS_UNKNOWN},
        {IBV_QPS_ERR, IBV_QPS_INIT},  {IBV_QPS_ERR, IBV_QPS_RTR},   {IBV_QPS_ERR, IBV_QPS_RTS}};
    Endpoint local;
    for (const auto& transition : illegal) {
        const Qp qp = create_qp_in_state(local, transition[0]);
        expect_rejected(qp, qp.make_transition(transition[1], qp.address));
    }
}

// Calls `check(qp, transition)` before each transition from RESET to RTS, for each QP type.
template <class Check>
void for_each_transition(Check check) {
    for (const EndpointConfig& config : {EndpointConfig(), uc_config, ud_config}) {
        const ScopedTrace trace("type %d", config.type);
        const Endpoint local(config);
        for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
            const QpTransition transition = local.qp.make_transition(state, local.qp.address);
            check(local.qp, transition);
            local.qp.modify(transition);
        }
    }
}

TEST(states, missing_required_attribute_is_rejected) {
    for_each_transition([](const Qp& qp, const QpTransition& transition) {
        for (int bit = IBV_QP_STATE * 2; bit <= IBV_QP_DEST_QPN; bit *= 2) {
            if ((transition.mask & bit) != 0)
                expect_rejected(qp, {transition.attributes, transition.mask & ~bit});
        }
    });
}

TEST(states, attribute_invalid_for_transition_or_qp_type_is_rejected) {
    for_each_transition([](const Qp& qp, const QpTransition& transition) {
        const auto expect_attribute_rejected = [&](int bit) {
            expect_rejected(qp, {transition.attributes, transition.mask | bit});
        };
        expect_attribute_rejected(transition.attributes.qp_state == IBV_QPS_RTS ? IBV_QP_RQ_PSN
                                                                                : IBV_QP_SQ_PSN);
        expect_attribute_rejected(qp.config.type == IBV_QPT_UD ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
        if (qp.config.type != IBV_QPT_RC) expect_attribute_rejected(IBV_QP_TIMEOUT);
    });
}

TEST(states, out_of_range_attribute_is_rejected) {
    const Endpoint local;
    const auto expect_value_rejected = [&](ibv_qp_state state, void (*corrupt)(ibv_qp_attr&),
                                           SourceLocation location = SourceLocation()) {
        QpTransition transition = local.qp.make_transition(state, local.qp.address);
        corrupt(transition.attributes);
        expect_rejected(local.qp, transition, location);
    };
    expect_value_rejected(IBV_QPS_INIT, [](ibv_qp_attr& attributes) { attributes.port_num = 0; });
    expect_value_rejected(IBV_QPS_INIT, [](ibv_qp_attr& attributes) { attributes.port_num = 9; });
    local.qp.modify(local.qp.make_transition(IBV_QPS_INIT));
    expect_value_rejected(IBV_QPS_RTR, [](ibv_qp_attr& attributes) {
        attributes.path_mtu = static_cast<ibv_mtu>(7);
    });
    expect_value_rejected(IBV_QPS_RTR,
                          [](ibv_qp_attr& attributes) { attributes.ah_attr.port_num = 9; });
    local.qp.modify(local.qp.make_transition(IBV_QPS_RTR, local.qp.address));
    expect_value_rejected(IBV_QPS_RTS, [](ibv_qp_attr& attributes) { attributes.timeout = 32; });
}

TEST(states, query_qp_returns_modified_attributes) {
    auto [remote, local] =
        EndpointPair({.signal_all = true, .timeout = 15, .retry_count = 5, .rnr_retry = 4});
    ibv_qp_attr actual{};
    ibv_qp_init_attr init_attr{};
    CHECK_EQ(ibv_query_qp(local.qp.raw, &actual, IBV_QP_DEST_QPN * 2 - 1, &init_attr), 0);
    CHECK_EQ(actual.dest_qp_num, remote.qp.address.qp_number);
    CHECK_EQ(actual.rq_psn, remote.qp.address.psn);
    CHECK_EQ(actual.sq_psn, local.qp.address.psn);
    CHECK_EQ(actual.ah_attr.dlid, remote.qp.address.lid);
    CHECK(actual.path_mtu == IBV_MTU_1024 && actual.port_num == device_port_num &&
          actual.min_rnr_timer == 12);
    CHECK(actual.timeout == 15 && actual.retry_cnt == 5 && actual.rnr_retry == 4);
    CHECK(actual.max_rd_atomic == 16 && actual.max_dest_rd_atomic == 16);
    CHECK_EQ(actual.qp_access_flags | IBV_ACCESS_LOCAL_WRITE, all_access);
    CHECK(init_attr.send_cq == local.cq.raw && init_attr.recv_cq == local.cq.raw);
    CHECK(init_attr.qp_type == IBV_QPT_RC && init_attr.sq_sig_all == 1 && init_attr.srq == nullptr);
    CHECK_LE(local.qp.config.queue_depth, init_attr.cap.max_send_wr);
}

TEST(states, post_send_before_rts_is_rejected) {
    skip_on_soft_roce("Soft-RoCE does not set bad_wr in the wrong state");
    Endpoint local;
    for (const ibv_qp_state state : {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR}) {
        CHECK_EQ(create_qp_in_state(local, state).try_post(make_send(local.memory.get_word())),
                 EINVAL);
    }
}

TEST(states, post_recv_in_reset_is_rejected) {
    skip_on_soft_roce("Soft-RoCE does not set bad_wr in the wrong state");
    const Endpoint local;
    CHECK_EQ(local.qp.try_post_recv({local.memory}), EINVAL);
}

TEST(states, qp_in_rtr_responds_to_requests) {
    RemoteEndpoint remote;
    const Endpoint local;
    remote.connect(local.qp.address, IBV_QPS_RTR);
    local.qp.connect(remote.qp.address);
    remote.post_recv(remote.memory);
    local.qp.post_and_wait(make_send(local.memory.get_word()));
    local.qp.post_and_wait(make_rdma_read(local.memory.get_word(), remote.memory));
    remote.expect_completion();
}

TEST(states, sqd_raises_sq_drained) {
    auto [remote, local] = EndpointPair();
    local.qp.post_and_wait(make_rdma_write(local.memory, remote.memory));
    local.qp.modify({{.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1},
                     IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY});
    local.expect_event(IBV_EVENT_SQ_DRAINED, local.qp.raw);
    CHECK_EQ(local.qp.query_state(), IBV_QPS_SQD);
    CHECK_EQ(local.qp.query().sq_draining, 0);
}

TEST(states, sqd_defers_sends_until_rts_and_still_receives) {
    skip_on_soft_roce("Soft-RoCE does not resume its send queue on returning to RTS");
    auto [remote, local] = EndpointPair();
    local.qp.set_state(IBV_QPS_SQD);
    local.qp.post(make_rdma_write(local.memory.get_word(), remote.memory).set_wr_id(1));
    local.cq.expect_no_completion();
    local.qp.post_recv(local.memory, 2);
    remote.post_and_wait(make_send(remote.memory.get_word()));
    local.cq.expect_completion(2);
    local.qp.set_state(IBV_QPS_RTS);
    local.cq.expect_completion(1);
}

TEST(states, err_flushes_recv_wqes_in_order) {
    auto [remote, local] = EndpointPair();
    for (std::uint64_t id = 0; id < 5; ++id) local.qp.post_recv(local.memory, id);
    local.qp.set_state(IBV_QPS_ERR);
    for (std::uint64_t id = 0; id < 5; ++id) {
        CHECK_EQ(local.cq.expect_completion(id, IBV_WC_WR_FLUSH_ERR).qp_num,
                 local.qp.address.qp_number);
    }
    local.cq.expect_no_completion();
}

TEST(states, err_flushes_signaled_and_unsignaled_deferred_sends) {
    auto [remote, local] = EndpointPair();
    local.qp.post(make_send(local.memory.get_word()).set_wr_id(1).set_unsignaled());
    local.qp.post(make_rdma_write(local.memory.get_word(), remote.memory).set_wr_id(2));
    local.cq.expect_no_completion();
    local.qp.set_state(IBV_QPS_ERR);
    local.cq.expect_completion(1, IBV_WC_WR_FLUSH_ERR);
    local.cq.expect_completion(2, IBV_WC_WR_FLUSH_ERR);
    remote.post_recv(remote.memory);
    remote.expect_no_completion();
}

TEST(states, err_flushes_sends_posted_later) {
    auto [remote, local] = EndpointPair();
    local.qp.set_state(IBV_QPS_ERR);
    local.qp.post_and_wait(make_send(local.memory.get_word()).set_unsignaled(),
                           IBV_WC_WR_FLUSH_ERR);
}

TEST(states, err_flushes_recvs_posted_later) {
    skip_on_soft_roce("Soft-RoCE in Linux 6.1 does not flush receives posted in ERR");
    auto [remote, local] = EndpointPair();
    local.qp.set_state(IBV_QPS_ERR);
    local.qp.post_recv(local.memory, 1);
    local.cq.expect_completion(1, IBV_WC_WR_FLUSH_ERR);
}

TEST(states, err_preserves_earlier_messages) {
    auto [remote, local] = EndpointPair();
    local.qp.post_recv(local.memory, 1);
    local.qp.post_recv(local.memory, 2);
    remote.fill_pattern(remote.memory, 0);
    remote.post_and_wait(make_send(remote.memory.first(20)));
    local.qp.set_state(IBV_QPS_ERR);
    local.cq.expect_completion(1);
    local.cq.expect_completion(2, IBV_WC_WR_FLUSH_ERR);
    local.memory.first(20).expect_pattern(0);
}

TEST(states, peer_in_err_does_not_respond) {
    auto [remote, local] = EndpointPair(short_timeout_config);
    local.memory.fill_pattern(0);
    remote.set_state(IBV_QPS_ERR);
    local.qp.post_and_wait(make_rdma_write(local.memory.get_word(), remote.memory),
                           IBV_WC_RETRY_EXC_ERR);
    remote.expect_poison(remote.memory);
}

TEST(states, reset_discards_wqes_and_allows_reconnection) {
    if (!is_linux_older_than(6, 12)) {
        skip_on_soft_roce("Soft-RoCE in Linux 6.12 may still send the discarded WQE");
    }
    auto [remote, local] = EndpointPair();
    for (int round = 0; round < 3; ++round) {
        local.qp.post_recv(local.memory, 1);
        local.qp.post(make_send(local.memory.get_word()).set_wr_id(2));
        local.cq.expect_no_completion();
        local.qp.set_state(IBV_QPS_RESET);
        remote.set_state(IBV_QPS_RESET);
        connect(local, remote);
        expect_traffic_succeeds(local, remote);
    }
}

TEST(states, reconnected_peers_access_same_memory) {
    auto [remote, local] = EndpointPair();
    for (std::size_t round = 0; round < 3; ++round) {
        const Span sent = local.memory.first(100);
        const Span back = local.memory.last(100);
        sent.fill_pattern(round);
        remote.post_recv(remote.memory);
        local.qp.post_and_wait(make_send(sent));
        local.qp.post_and_wait(make_rdma_read(back, remote.memory));
        back.expect_pattern(round);
        remote.expect_completion();
        remote.expect_pattern(remote.memory.first(100), round);
        local.qp.set_state(IBV_QPS_RESET);
        remote.set_state(IBV_QPS_RESET);
        connect(local, remote);
    }
}

TEST(states, writer_stopped_across_many_reconnections_uses_latest) {
    skip_unless_pinbell("fills pinbell's control socket");
    auto [remote, local] = EndpointPair(uc_config);
    const Span target = local.memory.first(100);
    const auto write = [=](Endpoint& endpoint) {
        endpoint.qp.post_and_wait(make_rdma_write(endpoint.memory.first(100), target));
    };
    remote.fill_pattern(remote.memory, 0);
    remote.run_task(write);
    target.wait_for_last_byte();
    remote.start_task([=](Endpoint& endpoint) {
        raise(SIGSTOP);
        write(endpoint);
    });
    remote.process.wait_for_stop();
    for (int round = 0; round < 2000; ++round) {
        local.qp.set_state(IBV_QPS_RESET);
        local.qp.connect(remote.qp.address);
    }
    target.fill_poison();
    remote.process.resume();
    remote.finish_task();
    target.wait_for_last_byte();
}

TEST(states, writes_succeed_after_only_target_reconnects) {
    auto [remote, local] = EndpointPair(uc_config);
    for (std::size_t round = 0; round < 3; ++round) {
        local.memory.fill_pattern(round);
        remote.post_recv(remote.memory);
        local.qp.post_and_wait(make_rdma_write(local.memory, remote.memory).set_immediate(1));
        remote.expect_completion();
        remote.expect_pattern(remote.memory, round);
        remote.set_state(IBV_QPS_RESET);
        remote.connect(local.qp.address);
        harness::sleep_ms(quiet_period_ms);  // until this process observes the reconnection
    }
}

TEST(states, failed_qp_connects_to_other_process_after_reset) {
    RemoteEndpoint second;
    auto [remote, local] = EndpointPair();
    local.qp.post_and_wait(make_rdma_write(local.memory, remote.memory.with_key(0)),
                           IBV_WC_REM_ACCESS_ERR);
    local.qp.set_state(IBV_QPS_RESET);
    connect(local, second);
    expect_traffic_succeeds(local, second);
}

void expect_completions_removed(void (*tear_down)(Endpoint&)) {
    skip_on_soft_roce("Soft-RoCE leaves the CQEs in the CQ");
    auto [remote, local] = EndpointPair();
    const Qp other = local.create_qp(local.cq);
    remote.connect_new_qp(other);
    local.qp.post_recv(local.memory, 1);
    remote.post_and_wait(make_send(remote.memory.get_word()));
    local.qp.post(make_rdma_write(local.memory.get_word(), remote.memory).set_wr_id(2));
    other.post(make_rdma_write(local.memory.get_word(), remote.memory).set_wr_id(3));
    harness::sleep_ms(quiet_period_ms);
    tear_down(local);
    local.cq.expect_completion(3);
    local.cq.expect_no_completion();
}

TEST(states, reset_removes_cqes_of_qp) {
    expect_completions_removed([](Endpoint& local) { local.qp.set_state(IBV_QPS_RESET); });
}

TEST(states, destroy_qp_removes_its_cqes) {
    expect_completions_removed([](Endpoint& local) { local.destroy(local.qp.raw); });
}

TEST(addressing, lid_grh_or_both_are_accepted) {
    skip_unless_pinbell("adapters need a LID on InfiniBand and a GRH on Ethernet");
    for (const Addressing addressing : {Addressing::lid, Addressing::grh, Addressing::both}) {
        auto [remote, local] = EndpointPair({.addressing = addressing});
        expect_traffic_succeeds(local, remote);
    }
}

TEST(addressing, address_of_other_host_is_unreachable) {
    skip_unless_pinbell("adapters do reach other hosts");
    for (const Addressing addressing : {Addressing::lid, Addressing::grh, Addressing::both}) {
        const Endpoint local({.addressing = addressing});
        QpAddress foreign = local.qp.address;
        foreign.gid.raw[15] ^= 1U;
        // With both, the LID stays local, because two hosts can have the same 16-bit LID.
        if (addressing == Addressing::lid) foreign.lid = foreign.lid == 1 ? 2 : 1;
        ibv_ah_attr route = make_ah_attr(foreign, addressing);
        CHECK_FAILS(ibv_create_ah(local.pd, &route), EHOSTUNREACH);
        local.qp.connect(foreign, IBV_QPS_INIT);
        CHECK_EQ(local.qp.try_modify(local.qp.make_transition(IBV_QPS_RTR, foreign)), EHOSTUNREACH);
        CHECK_EQ(local.qp.query_state(), IBV_QPS_INIT);
    }
}

TEST(addressing, unknown_qp_connects_but_does_not_respond) {
    RemoteEndpoint remote;
    const Endpoint local(short_timeout_config);
    remote.destroy(remote.qp.raw);
    local.qp.connect(remote.qp.address);
    local.qp.post_and_wait(make_send(local.memory.get_word()), IBV_WC_RETRY_EXC_ERR);
}

TEST(addressing, qp_of_exited_process_connects_but_does_not_respond) {
    RemoteEndpoint remote;
    const Endpoint local(short_timeout_config);
    remote.process.join();
    local.qp.connect(remote.qp.address);
    local.qp.post_and_wait(make_send(local.memory.get_word()), IBV_WC_RETRY_EXC_ERR);
}

TEST(addressing, wrong_psn_gets_no_response) {
    RemoteEndpoint remote;
    const Endpoint local(short_timeout_config);
    QpAddress wrong_psn_address = local.qp.address;
    wrong_psn_address.psn -= 1000;
    remote.connect(wrong_psn_address);
    local.qp.connect(remote.qp.address);
    local.memory.fill_pattern(0);
    local.qp.post_and_wait(make_rdma_write(local.memory.get_word(), remote.memory),
                           IBV_WC_RETRY_EXC_ERR);
    remote.expect_poison(remote.memory);
}

TEST(addressing, third_qp_cannot_use_existing_connection) {
    auto [remote, local] = EndpointPair();
    Qp third = local.create_qp(local.cq, short_timeout_config);
    third.address.psn = 1000;
    third.connect(remote.qp.address);
    local.memory.fill_pattern(0);
    third.post_and_wait(make_rdma_write(local.memory.get_word(), remote.memory),
                        IBV_WC_RETRY_EXC_ERR);
    remote.expect_poison(remote.memory);
}

}  // namespace
}  // namespace sanity
