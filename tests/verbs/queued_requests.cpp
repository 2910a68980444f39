// WRITEs and READs that pinbell queues in the ring to save a system call. They must behave like
// any others; tests/stress/request_streams.cpp checks long streams of them against a model.
#include <sys/uio.h>

#include <csignal>

#include "verbs/fixture/paths.h"

namespace sanity {
namespace {

constexpr EndpointConfig deep_config{.cq_depth = 1024, .has_channel = true, .queue_depth = 256};
constexpr std::size_t message_bytes = 100;

WorkRequest make_notification(const EndpointPair& pair) {
    return make_rdma_write(pair.local.memory.first(message_bytes), pair.remote.memory)
        .set_immediate(1)
        .set_unsignaled();
}

// Exchanges unsignaled WRITEs with immediate data until the next one will be queued.
void warm_up(EndpointPair& pair) {
    if (!can_queue_requests(pair.remote)) harness::skip_test("this run queues no requests");
    pair.remote.run_task([](Endpoint& endpoint) {
        for (std::uint32_t i = 0; i < deep_config.queue_depth; ++i) endpoint.qp.post_recv({});
    });
    // A QP starts with this many direct copies.
    for (int i = 0; i < 16; ++i) {
        pair.local.qp.post(make_notification(pair));
        pair.remote.expect_completion();
    }
    pair.local.memory.fill_pattern(0);
}

void post_queued_notification(EndpointPair& pair) {
    const std::uint64_t queued_bytes = query_counters(pair.local.qp).queued_bytes;
    pair.local.qp.post(make_notification(pair));
    CHECK_EQ(query_counters(pair.local.qp).queued_bytes, queued_bytes + message_bytes);
}

TEST(queued_requests, notification_is_in_place_before_its_receive_completion) {
    EndpointPair pair(deep_config);
    warm_up(pair);
    post_queued_notification(pair);
    const ibv_wc completion = pair.remote.expect_completion();
    CHECK_EQ(completion.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
    CHECK_EQ(completion.byte_len, message_bytes);
    pair.remote.expect_pattern(pair.remote.memory.first(message_bytes), 0);
}

TEST(queued_requests, notification_arrives_although_neither_side_polls) {
    EndpointPair pair(deep_config);
    warm_up(pair);
    pair.remote.run_task([](Endpoint& endpoint) { endpoint.memory.fill_poison(); });
    post_queued_notification(pair);
    pair.remote.run_task([](Endpoint& endpoint) {
        endpoint.memory.first(message_bytes).wait_for_last_byte();
        endpoint.memory.first(message_bytes).expect_pattern(0);
    });
}

TEST(queued_requests, later_completion_means_notification_is_in_stopped_target) {
    EndpointPair pair(deep_config);
    warm_up(pair);
    pair.remote.process.stop();
    post_queued_notification(pair);
    pair.local.qp.post_and_wait(make_send(pair.local.memory.first(0)));
    const Span copy = pair.local.memory.last(message_bytes);
    copy.fill_poison();
    const iovec local_iov{copy.bytes, copy.size};
    const iovec remote_iov{pair.remote.memory.bytes, copy.size};
    CHECK_OK(process_vm_readv(pair.remote.process.get_pid(), &local_iov, 1, &remote_iov, 1, 0));
    copy.expect_pattern(0);
    pair.remote.process.resume();
}

TEST(queued_requests, notification_survives_error_state_and_destruction_of_its_qp) {
    for (const bool destroys : {false, true}) {
        harness::Peer([destroys](harness::PeerSocket&) {
            EndpointPair pair(deep_config);
            warm_up(pair);
            post_queued_notification(pair);
            destroys ? pair.local.destroy(pair.local.qp.raw) : pair.local.qp.set_state(IBV_QPS_ERR);
            pair.local.cq.expect_no_completion();
            pair.remote.expect_pattern(pair.remote.memory.first(message_bytes), 0);
        }).join();
    }
}

TEST(queued_requests, later_write_is_not_overwritten_by_notification) {
    EndpointPair pair(deep_config);
    warm_up(pair);
    post_queued_notification(pair);
    pair.local.memory.last(message_bytes).fill_pattern(7);
    pair.local.qp.post_and_wait(
        make_rdma_write(pair.local.memory.last(message_bytes), pair.remote.memory));
    pair.remote.expect_completion();
    pair.remote.expect_pattern(pair.remote.memory.first(message_bytes), 7);
}

TEST(queued_requests, notification_arrives_while_later_request_waits_for_receive) {
    EndpointPair pair(deep_config);
    warm_up(pair);
    // Leaves one receive WQE.
    for (std::uint32_t i = 16 + 1; i < deep_config.queue_depth; ++i) {
        pair.local.qp.post_and_wait(make_send(pair.local.memory.first(0)));
        pair.remote.expect_completion();
    }
    pair.remote.run_task([](Endpoint& endpoint) { endpoint.memory.fill_poison(); });
    post_queued_notification(pair);
    pair.local.qp.post(make_send(pair.local.memory.first(0)));
    pair.remote.run_task(
        [](Endpoint& endpoint) { endpoint.memory.first(message_bytes).wait_for_last_byte(); });
}

TEST(queued_requests, reads_after_first_error_are_flushed_when_target_is_killed) {
    skip_unless_pinbell("an adapter needs its timeout for each round");
    for (int round = 0; round < 5; ++round) {
        harness::Peer([](harness::PeerSocket&) {
            auto [remote, local] = EndpointPair(deep_config);
            WorkRequest request = make_rdma_read(local.memory.get_word(), remote.memory);
            bool has_failed = false;
            for (int batch = 0; !has_failed; ++batch) {
                if (batch == 20) CHECK_OK(kill(remote.process.get_pid(), SIGKILL));
                for (int i = 0; i < 128; ++i) {
                    ibv_send_wr* bad = nullptr;
                    CHECK_EQ(ibv_post_send(local.qp.raw, request.get_send_wr(), &bad), 0);
                }
                for (int i = 0; i < 128; ++i) {
                    const ibv_wc_status status = local.cq.wait_for_completion().status;
                    if (has_failed) CHECK_EQ(status, IBV_WC_WR_FLUSH_ERR);
                    has_failed = status != IBV_WC_SUCCESS;
                }
            }
            remote.process.kill();
        }).join();
    }
}

TEST(queued_requests, single_write_completes_inside_post_call) {
    EndpointPair pair(deep_config);
    warm_up(pair);
    for (int i = 0; i < 1000; ++i) {
        pair.local.qp.post(make_rdma_write(pair.local.memory.get_word(), pair.remote.memory));
        ibv_wc completion{};
        CHECK_EQ(ibv_poll_cq(pair.local.cq.raw, 1, &completion), 1);
    }
    CHECK_EQ(query_counters(pair.local.qp).assisted_bytes, 0);
}

}  // namespace
}  // namespace sanity
