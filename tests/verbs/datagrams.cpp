// UD transport: which datagrams are delivered, and which are silently dropped.
#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

constexpr std::uint32_t controlled_qkey = 0x8000'0000;

// Expects a SEND to `invalid_destination` to succeed without consuming a receive WQE.
void expect_dropped(Endpoint& local, RemoteEndpoint& remote, const Destination& invalid_destination,
                    SourceLocation location = SourceLocation()) {
    remote.post_recv(remote.memory);
    local.qp.post_and_wait(make_send(local.memory.get_word()).set_destination(invalid_destination),
                           IBV_WC_SUCCESS, location);
    local.qp.post_and_wait(make_send(local.memory.first(1))
                               .set_destination(local.create_destination(remote.qp.address)));
    CHECK_EQ(remote.expect_completion(0, IBV_WC_SUCCESS, location).byte_len, grh_size + 1);
}

TEST(datagrams, payload_follows_grh_at_every_size) {
    auto [remote, local] = EndpointPair(ud_config);
    for (const std::size_t size :
         {0UL, 1UL, 8UL, 32UL, 33UL, 257UL, local.get_mtu_bytes() - 1, local.get_mtu_bytes()}) {
        CHECK_EQ(expect_delivery(local, remote, size).src_qp, local.qp.address.qp_number);
        CHECK_EQ(expect_delivery(remote, local, size).src_qp, remote.qp.address.qp_number);
    }
}

TEST(datagrams, with_imm_flag_is_set_only_with_immediate_data) {
    auto [remote, local] = EndpointPair(ud_config);
    CHECK_EQ(expect_delivery(local, remote).wc_flags & IBV_WC_WITH_IMM, 0);
    remote.post_recv(remote.memory, 1);
    const WorkRequest request = WorkRequest(IBV_WR_SEND, {})
                                    .set_immediate(77)
                                    .set_destination(local.create_destination(remote.qp.address));
    CHECK_EQ(local.qp.post_and_wait(request).opcode, IBV_WC_SEND);
    const ibv_wc received = remote.expect_completion(1);
    CHECK((received.wc_flags & IBV_WC_WITH_IMM) != 0 && received.imm_data == 77);
    CHECK_EQ(received.byte_len, grh_size);
}

TEST(datagrams, inline_data_needs_no_mr_and_is_reusable_after_post) {
    auto [remote, local] = EndpointPair({.inline_bytes = 256, .type = IBV_QPT_UD});
    std::uint8_t stack[256];
    const Span source = make_span(stack, sizeof stack);
    source.fill_pattern(0);
    remote.post_recv(remote.memory);
    local.qp.post(make_send(source)
                      .add_flag(IBV_SEND_INLINE)
                      .set_destination(local.create_destination(remote.qp.address)));
    source.fill_poison();
    remote.expect_completion();
    remote.expect_pattern(remote.memory.subspan(grh_size, source.size), 0);
}

TEST(datagrams, grh_may_end_anywhere_in_scatter_list) {
    auto [remote, local] = EndpointPair(ud_config);
    const Span remote_buffer = remote.memory;
    remote.fill_pattern(remote_buffer, 0);
    const Destination destination = remote.create_destination(local.qp.address);
    for (const std::size_t first : {10UL, grh_size}) {
        const Span second = local.memory.subspan(kib, grh_size - first + 100);
        const Span third = local.memory.subspan(2 * kib, 2 * kib);
        local.memory.fill_poison();
        CHECK_EQ(local.qp.try_post_recv({local.memory.first(first), second, third}), 0);
        remote.post_and_wait(make_send(remote_buffer.first(7))
                                 .add_sge(remote_buffer.subspan(7, 500))
                                 .add_sge(remote_buffer.subspan(507, 93))
                                 .set_destination(destination));
        CHECK_EQ(local.cq.expect_completion().byte_len, grh_size + 600);
        local.memory.subspan(first, kib - first).expect_poison();
        second.last(100).expect_pattern(0);
        third.expect_pattern_only_in(third.first(500), 100);
    }
}

TEST(datagrams, qp_sends_to_itself) {
    Endpoint local(ud_config);
    local.qp.connect({});
    local.memory.last(100).fill_pattern(0);
    local.qp.post_recv(local.memory.first(kib));
    local.qp.post(make_send(local.memory.last(100))
                      .set_destination(local.create_destination(local.qp.address))
                      .set_unsignaled());
    CHECK_EQ(local.cq.expect_completion().src_qp, local.qp.address.qp_number);
    local.memory.subspan(grh_size, 100).expect_pattern(0);
}

TEST(datagrams, one_qp_and_ah_send_to_many_processes) {
    RemoteEndpoint remotes[] = {RemoteEndpoint(ud_config), RemoteEndpoint(ud_config),
                                RemoteEndpoint(ud_config), RemoteEndpoint(ud_config)};
    Endpoint local(ud_config);
    local.qp.connect({});
    Destination to = local.create_destination(local.qp.address);
    for (RemoteEndpoint& remote : remotes) {
        remote.connect({}, IBV_QPS_RTR);
        for (int round = 0; round < 5; ++round) remote.post_recv(remote.memory);
    }
    for (int round = 0; round < 5; ++round) {
        for (const RemoteEndpoint& remote : remotes) {
            to.qp_number = remote.qp.address.qp_number;
            local.qp.post(make_send(local.memory.first(round))
                              .set_immediate(to.qp_number)
                              .set_destination(to));
        }
    }
    for (RemoteEndpoint& remote : remotes) {
        for (int round = 0; round < 5; ++round) {
            const ibv_wc received = remote.expect_completion();
            CHECK(received.imm_data == received.qp_num && received.byte_len == grh_size + round);
            local.cq.expect_completion();
        }
    }
}

TEST(datagrams, simultaneous_first_sends_are_both_delivered) {
    for (int round = 0; round < 10; ++round) {
        auto [remote, local] = EndpointPair(ud_config);
        const auto exchange_datagrams = [](Endpoint& side, const QpAddress& other) {
            side.qp.post(make_send(side.memory.last(8))
                             .set_destination(side.create_destination(other))
                             .set_unsignaled());
            CHECK_EQ(side.cq.expect_completion().src_qp, other.qp_number);
        };
        local.qp.post_recv(local.memory.first(kib));
        remote.post_recv(remote.memory.first(kib));
        remote.start_task([=, local_address = local.qp.address](Endpoint& endpoint) {
            exchange_datagrams(endpoint, local_address);
        });
        exchange_datagrams(local, remote.qp.address);
        remote.finish_task();
    }
}

TEST(datagrams, wrong_qkey_is_dropped) {
    auto [remote, local] = EndpointPair(ud_config);
    Destination invalid_destination = local.create_destination(remote.qp.address);
    ++invalid_destination.qkey;
    expect_dropped(local, remote, invalid_destination);
}

TEST(datagrams, qkey_high_bit_selects_qp_qkey) {
    skip_on_soft_roce("Soft-RoCE sends the Q_Key as it is");
    auto [remote, local] = EndpointPair(ud_config);
    Destination to = local.create_destination(remote.qp.address);
    to.qkey = controlled_qkey;
    remote.post_recv(remote.memory);
    local.qp.post_and_wait(make_send(local.memory.get_word()).set_destination(to));
    remote.expect_completion();
    local.qp.modify({{.qkey = 5}, IBV_QP_QKEY});
    to.qkey = controlled_qkey | remote.qp.address.qkey;
    expect_dropped(local, remote, to);
}

TEST(datagrams, old_qkey_is_dropped_after_modify_qp) {
    auto [remote, local] = EndpointPair(ud_config);
    const Destination stale = local.create_destination(remote.qp.address);
    expect_delivery(local, remote);
    remote.qp.address.qkey = 5;
    remote.run_task([](Endpoint& endpoint) {
        endpoint.qp.modify({{.qkey = 5}, IBV_QP_QKEY});
        CHECK_EQ(endpoint.qp.query(IBV_QP_QKEY).qkey, 5);
    });
    expect_dropped(local, remote, stale);
}

TEST(datagrams, unknown_destination_qp_is_dropped) {
    auto [remote, local] = EndpointPair(ud_config);
    Destination invalid_destination = local.create_destination(remote.qp.address);
    for (const std::uint32_t number :
         {0U, invalid_destination.qp_number + 500, 0xab'cdefU, 0xff'fffeU}) {
        invalid_destination.qp_number = number;
        expect_dropped(local, remote, invalid_destination);
    }
}

TEST(datagrams, rc_destination_qp_is_dropped) {
    auto [remote, local] = EndpointPair(ud_config);
    Destination invalid_destination = local.create_destination(remote.qp.address);
    invalid_destination.qp_number = remote.run_task([](Endpoint& endpoint) {
        const Qp connected = endpoint.create_qp(endpoint.cq);
        connected.connect(connected.address);
        connected.post_recv(endpoint.memory, 1);
        return connected.address.qp_number;
    });
    invalid_destination.qkey = 0;
    expect_dropped(local, remote, invalid_destination);
}

TEST(datagrams, destination_qp_in_init_is_dropped) {
    auto [remote, local] = EndpointPair(ud_config);
    const QpAddress init_qp_address = remote.run_task([](Endpoint& endpoint) {
        const Qp qp = endpoint.create_qp(endpoint.cq, ud_config);
        qp.connect({}, IBV_QPS_INIT);
        qp.post_recv(endpoint.memory, 1);
        return qp.address;
    });
    expect_dropped(local, remote, local.create_destination(init_qp_address));
}

TEST(datagrams, new_process_is_reachable_after_previous_one_exits) {
    Endpoint local(ud_config);
    local.qp.connect({});
    // Each new process is likely to reuse the previous one's QP number.
    for (int round = 0; round < 4; ++round) {
        RemoteEndpoint remote(ud_config);
        remote.connect({});
        expect_delivery(local, remote);
        expect_delivery(remote, local);
        remote.process.kill();
    }
}

TEST(datagrams, completed_send_is_delivered_before_dereg_mr) {
    skip_unless_pinbell("an adapter completes a datagram before it has arrived");
    auto [remote, local] = EndpointPair(ud_config);
    expect_delivery(remote, local);
    const Span buffer = local.allocate(kib);
    local.qp.post_recv(buffer);
    remote.fill_pattern(remote.memory, 0);
    remote.post_and_wait(make_send(remote.memory.first(100))
                             .set_destination(remote.create_destination(local.qp.address)));
    local.destroy(buffer.mr);
    local.cq.expect_completion();
    buffer.subspan(grh_size, 100).expect_pattern(0);
}

TEST(datagrams, send_longer_than_mtu_fails) {
    skip_on_soft_roce("Soft-RoCE reports success and sends nothing");
    auto [remote, local] = EndpointPair(ud_config);
    remote.post_recv(remote.memory);
    const Destination to = local.create_destination(remote.qp.address);
    local.qp.post_and_wait(make_send(local.memory.first(local.get_mtu_bytes()))
                               .add_sge(local.memory.first(1))
                               .set_destination(to),
                           IBV_WC_LOC_LEN_ERR);
    remote.expect_no_completion();
}

TEST(datagrams, post_send_rejects_opcodes_other_than_send) {
    skip_on_soft_roce("Soft-RoCE checks the opcode only as it runs the request");
    auto [remote, local] = EndpointPair(ud_config);
    const Destination to = local.create_destination(remote.qp.address);
    const Span local_buffer = local.memory.get_word();
    for (WorkRequest request :
         {make_rdma_write(local_buffer, remote.memory), make_rdma_read(local_buffer, remote.memory),
          make_fetch_add(local_buffer, remote.memory, 1),
          make_send(local_buffer).set_invalidate_rkey(1)}) {
        CHECK_NE(local.qp.try_post(request.set_destination(to)), 0);
    }
    expect_delivery(local, remote);
}

}  // namespace
}  // namespace sanity
