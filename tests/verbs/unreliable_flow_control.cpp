// UC and UD senders that are faster than their receiver, or whose receiver exits.
#include <thread>

#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

constexpr const char* adapter_drop_reason = "an adapter drops a message if no receive is posted";
constexpr std::uint32_t burst_count = 3000;

void expect_sent(RemoteEndpoint& remote) {
    CHECK_EQ(remote.finish_task<ibv_wc_status>(), IBV_WC_SUCCESS);
}

// Sends until it is killed.
void start_sending(RemoteEndpoint& remote, const QpAddress& to, std::size_t size) {
    remote.start_task([=](Endpoint& endpoint) {
        endpoint.memory.fill_pattern(0);
        const WorkRequest send =
            make_send(endpoint.memory.first(size)).set_destination(endpoint.create_destination(to));
        for (;;) endpoint.qp.post_and_wait(send);
    });
}

TEST(unreliable_flow_control, no_loss_while_receiver_keeps_posting) {
    skip_unless_pinbell(adapter_drop_reason);
    for (const EndpointConfig& config :
         {uc_config, ud_config, EndpointConfig{.type = IBV_QPT_UC, .srq_depth = 4},
          EndpointConfig{.type = IBV_QPT_UD, .srq_depth = 4}}) {
        const ScopedTrace trace("type %d, srq_depth %u", config.type, config.srq_depth);
        auto [remote, local] = EndpointPair(config);
        const MessageStream stream{.message_count = burst_count / 3,
                                   .max_bytes = config.type == IBV_QPT_UD ? 4 * kib : 40 * kib};
        MessageSink sink(local, local.qp, 4, stream.max_bytes);
        stream.start(remote, local.qp.address);
        sink.receive_messages(stream.message_count);
        expect_sent(remote);
    }
}

// Senders do not coordinate, so the receiver posts one WQE for every datagram.
TEST(unreliable_flow_control, many_senders_lose_nothing_and_stay_in_order) {
    skip_unless_pinbell("other devices may drop a burst");
    RemoteEndpoint remotes[] = {RemoteEndpoint(ud_config), RemoteEndpoint(ud_config),
                                RemoteEndpoint(ud_config), RemoteEndpoint(ud_config)};
    Endpoint local({.cq_depth = burst_count, .queue_depth = burst_count, .type = IBV_QPT_UD});
    local.qp.connect({});
    MessageSink sink(local, local.qp, burst_count, 4 * kib);
    std::uint32_t senders = 0;
    for (RemoteEndpoint& remote : remotes) remote.connect({});
    for (RemoteEndpoint& remote : remotes) {
        MessageStream{senders++, burst_count / 4, 4 * kib}.start(remote, local.qp.address);
    }
    sink.receive_messages(burst_count);
    for (RemoteEndpoint& remote : remotes) expect_sent(remote);
}

TEST(unreliable_flow_control, many_threads_fill_rq_of_non_polling_receiver) {
    skip_unless_pinbell("other devices may drop a burst");
    constexpr std::uint32_t sends_per_thread = burst_count / parallel_thread_count;
    EndpointPair pair({.cq_depth = burst_count, .queue_depth = burst_count, .type = IBV_QPT_UD},
                      ud_config);
    MessageSink sink(pair.local, pair.local.qp, burst_count);
    pair.remote.run_task([local_address = pair.local.qp.address](Endpoint& endpoint) {
        const Destination to = endpoint.create_destination(local_address);
        Qp qps[parallel_thread_count];
        for (Qp& qp : qps) {
            qp = endpoint.create_qp(endpoint.create_cq(4), ud_config);
            qp.connect({});
        }
        run_in_parallel([&](std::uint32_t thread) {
            const MessageStream stream{thread, sends_per_thread};
            CHECK_EQ(stream.send(qps[thread], endpoint.memory.get_slot(thread, 2 * kib), to),
                     IBV_WC_SUCCESS);
        });
    });
    sink.receive_messages(burst_count);
}

TEST(unreliable_flow_control, sender_times_out_once_after_receiver_stops_posting) {
    skip_unless_pinbell("other devices may still be delivering when the send completes");
    // The two pairs time out concurrently. One timeout per message would exceed the test's timeout.
    EndpointPair pairs[] = {EndpointPair(uc_config), EndpointPair(ud_config)};
    for (EndpointPair& pair : pairs) {
        expect_delivery(pair.remote, pair.local);
        MessageStream{.message_count = burst_count}.start(pair.remote, pair.local.qp.address);
    }
    for (EndpointPair& pair : pairs) {
        expect_sent(pair.remote);
        MessageSink sink(pair.local, pair.local.qp, 2);
        MessageStream{.sender_index = 1, .message_count = 100}.start(pair.remote,
                                                                     pair.local.qp.address);
        sink.receive_from_sender(1, 100);
        expect_sent(pair.remote);
    }
}

TEST(unreliable_flow_control, sender_does_not_wait_for_receiver_that_never_posted) {
    auto [remote, local] = EndpointPair(ud_config);
    Destination to = local.create_destination(remote.qp.address);
    // One timeout per QP would exceed the test's timeout.
    for (int i = 0; i < (is_pinbell_device() ? 300 : 3); ++i) {
        to.qp_number = remote.run_task([](Endpoint& endpoint) {
            const Qp idle = endpoint.create_qp(endpoint.cq, {.queue_depth = 1, .type = IBV_QPT_UD});
            idle.connect({});
            return idle.address.qp_number;
        });
        local.qp.post_and_wait(make_send(local.memory.get_word()).set_destination(to));
    }
}

TEST(unreliable_flow_control, waiting_send_completes_when_receiver_exits) {
    for (const EndpointConfig& config : {uc_config, ud_config}) {
        auto [remote, local] = EndpointPair(config);
        expect_delivery(local, remote);
        local.qp.post(make_send(local.memory.get_word())
                          .set_destination(local.create_destination(remote.qp.address)));
        remote.process.kill();
        local.cq.expect_completion();
    }
}

TEST(unreliable_flow_control, waiting_send_resumes_while_sender_sleeps) {
    skip_unless_pinbell(adapter_drop_reason);
    for (const EndpointConfig& config : {uc_config, ud_config}) {
        auto [remote, local] = EndpointPair(config);
        expect_delivery(local, remote);
        const WorkRequest send = make_send(local.memory.get_word())
                                     .set_destination(local.create_destination(remote.qp.address));
        local.qp.post(send);
        remote.post_recv(remote.memory);
        remote.expect_completion();
        local.cq.expect_completion();
    }
}

TEST(unreliable_flow_control, stream_continues_when_other_sender_is_stopped_then_killed) {
    skip_unless_pinbell(adapter_drop_reason);
    RemoteEndpoint killed_peer(ud_config);
    auto [remote, local] = EndpointPair(ud_config);
    killed_peer.connect({});
    MessageSink sink(local, local.qp, 32);
    MessageStream{.sender_index = 0}.start(killed_peer, local.qp.address);
    sink.receive_from_sender(0, 200);
    killed_peer.process.stop();
    // ibv_query_qp() delivers the stopped sender's queued messages, which the other cannot account
    // for.
    CHECK_EQ(local.qp.query_state(), IBV_QPS_RTS);
    MessageStream{.sender_index = 1, .message_count = 1000}.start(remote, local.qp.address);
    sink.receive_from_sender(1, 500);
    killed_peer.process.kill();
    sink.receive_from_sender(1, 1000);
    expect_sent(remote);
}

TEST(unreliable_flow_control, sends_to_stopped_receiver_arrive_after_it_resumes) {
    for (const EndpointConfig& config : {uc_config, ud_config}) {
        auto [remote, local] = EndpointPair(config);
        for (int i = 0; i < 20; ++i) remote.post_recv(remote.memory);
        remote.process.stop();
        const Destination to = local.create_destination(remote.qp.address);
        for (int i = 0; i < 20; ++i)
            local.qp.post(make_send(local.memory.first(i)).set_destination(to));
        remote.process.resume();
        for (int i = 0; i < 20; ++i) {
            CHECK_EQ(remote.expect_completion().byte_len, local.qp.get_payload_offset() + i);
            local.cq.expect_completion();
        }
    }
}

TEST(unreliable_flow_control, no_loss_while_receiver_with_enough_wqes_is_descheduled) {
    skip_unless_pinbell("other devices may drop a burst");
    constexpr std::uint32_t count = 600;  // more than the ring holds
    EndpointPair pair(ud_config,
                      {.cq_depth = count + 1, .queue_depth = count + 1, .type = IBV_QPT_UD});
    expect_delivery(pair.local, pair.remote);
    pair.remote.run_task([](Endpoint& endpoint) {
        for (std::uint32_t i = 0; i < count; ++i) endpoint.qp.post_recv(endpoint.memory);
    });
    pair.remote.process.stop();
    const std::jthread resume_thread([&] {
        harness::sleep_ms(400);
        pair.remote.process.resume();
    });
    const Destination to = pair.local.create_destination(pair.remote.qp.address);
    CHECK_EQ(MessageStream{.message_count = count}.send(pair.local.qp, pair.local.memory, to),
             IBV_WC_SUCCESS);
    pair.remote.run_task([](Endpoint& endpoint) {
        for (std::uint32_t i = 0; i < count; ++i)
            CHECK_EQ(endpoint.cq.expect_completion().imm_data, i);
    });
}

void expect_writes_to_stop(void (*tear_down)(Endpoint&)) {
    for (const EndpointConfig& config : {uc_config, ud_config}) {
        auto [remote, local] = EndpointPair(config);
        for (int i = 0; i < 60; ++i) local.qp.post_recv(local.memory);
        start_sending(remote, local.qp.address, config.type == IBV_QPT_UD ? kib : 60 * kib);
        local.cq.expect_completion();
        tear_down(local);
        local.memory.fill_poison();
        harness::sleep_ms(quiet_period_ms);
        remote.process.kill();
        local.memory.expect_poison();
    }
}

TEST(unreliable_flow_control, no_write_after_destroy_qp) {
    expect_writes_to_stop([](Endpoint& local) { local.destroy(local.qp.raw); });
}

TEST(unreliable_flow_control, no_write_after_dereg_mr) {
    expect_writes_to_stop([](Endpoint& local) { local.destroy(local.memory.mr); });
}

}  // namespace
}  // namespace sanity
