// UD delivery is independent of the receiver's scheduling and of the sender's other destinations.
#include <unistd.h>

#include <cstdlib>

#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

enum class Teardown { destroy, reset, exit };

TEST(datagram_delivery, first_datagram_outlives_sender_while_receiver_is_stopped) {
    skip_unless_pinbell("an adapter may discard an uncompleted request");
    for (const Teardown teardown : {Teardown::destroy, Teardown::reset, Teardown::exit}) {
        const ScopedTrace trace("teardown %d", static_cast<int>(teardown));
        RemoteEndpoint receiver(ud_config);
        receiver.connect({});
        receiver.post_recv(receiver.memory);
        receiver.process.stop();
        harness::Peer([&](harness::PeerSocket&) {
            Endpoint sender(ud_config);
            sender.qp.connect({});
            sender.memory.fill_pattern(1);
            sender.qp.post(make_send(sender.memory.first(100))
                               .set_destination(sender.create_destination(receiver.qp.address))
                               .set_unsignaled());
            if (teardown == Teardown::exit) std::exit(0);
            teardown == Teardown::destroy ? sender.destroy(sender.qp.raw)
                                          : sender.qp.set_state(IBV_QPS_RESET);
            _exit(0);
        }).join();
        receiver.process.resume();
        CHECK_EQ(receiver.expect_completion().byte_len, grh_size + 100);
        receiver.expect_pattern(receiver.memory.subspan(grh_size, 100), 1);
    }
}

// A sender that waited for the slow receiver would fill each of its eight receives.
TEST(datagram_delivery, slow_receiver_loses_datagrams_without_blocking_others) {
    constexpr int datagram_count = 60;
    RemoteEndpoint slow(ud_config);
    RemoteEndpoint fast(ud_config);
    Endpoint local({.queue_depth = 2 * datagram_count, .type = IBV_QPT_UD});
    local.qp.connect({});
    for (RemoteEndpoint* receiver : {&slow, &fast}) {
        receiver->connect({});
        expect_delivery(local, *receiver);
    }
    for (int index = 0; index < datagram_count; ++index) fast.post_recv(fast.memory);
    slow.post_recv(slow.memory);
    for (int index = 0; index < datagram_count; ++index) {
        for (const RemoteEndpoint* receiver : {&slow, &fast})
            local.qp.post(make_send(local.memory.get_word())
                              .set_destination(local.create_destination(receiver->qp.address)));
    }
    slow.start_task([](Endpoint& endpoint) {
        int received_count = 0;
        for (int round = 0; round < 8; ++round) {
            harness::sleep_ms(100);
            ibv_wc completion{};
            received_count += ibv_poll_cq(endpoint.cq.raw, 1, &completion);
            endpoint.qp.post_recv(endpoint.memory);
        }
        return received_count;
    });
    for (int index = 0; index < datagram_count; ++index) fast.expect_completion();
    CHECK_LT(slow.finish_task<int>(), 8);
}

TEST(datagram_delivery, oversized_datagram_is_dropped_without_consuming_recv_wqe) {
    skip_on_soft_roce("Soft-RoCE completes the receive in error");
    auto [remote, local] = EndpointPair(ud_config);
    const Destination destination = local.create_destination(remote.qp.address);
    remote.post_recv(remote.memory.first(grh_size + 99));
    local.qp.post_and_wait(make_send(local.memory.first(100)).set_destination(destination));
    local.qp.post_and_wait(make_send(local.memory.first(99)).set_destination(destination));
    CHECK_EQ(remote.expect_completion().byte_len, grh_size + 99);
}

TEST(datagram_delivery, injected_port_error_drops_uc_and_ud_messages) {
    skip_unless_pinbell("only pinbell supports PINBELL_INJECT");
    for (const EndpointConfig& config : {uc_config, ud_config}) {
        harness::Peer([&](harness::PeerSocket&) {
            RemoteEndpoint remote(config);
            CHECK_OK(setenv("PINBELL_INJECT", "port_err@1,port_active@2", 1));
            Endpoint local(config);
            connect(local, remote);
            remote.post_recv(remote.memory);
            for (const std::size_t size : {1, 2})
                local.qp.post_and_wait(
                    make_send(local.memory.first(size))
                        .set_destination(local.create_destination(remote.qp.address)));
            CHECK_EQ(remote.expect_completion().byte_len, local.qp.get_payload_offset() + 2);
        }).join();
    }
}

}  // namespace
}  // namespace sanity
