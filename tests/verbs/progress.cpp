// RNR and transport retries, and progress while either process is blocked or stopped.
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "verbs/fixture/endpoint.h"
#include "verbs/fixture/paths.h"

namespace sanity {
namespace {

constexpr std::size_t large_bytes = 300 * kib;
constexpr EndpointConfig large_config{.memory_bytes = large_bytes};

TEST(retry, rnr_retry_7_retries_indefinitely) {
    auto [remote, local] = EndpointPair({.timeout = 10, .retry_count = 7});
    local.qp.post(make_send(local.memory.get_word()));
    harness::sleep_ms(200);  // longer than 7 retries of either timer
    local.cq.expect_no_completion();
    remote.post_recv(remote.memory);
    local.cq.expect_completion();
    remote.expect_completion();
}

TEST(retry, send_resumes_while_sender_sleeps) {
    auto [remote, local] = EndpointPair(large_config);
    for (const std::size_t size : {8UL, 5000UL, large_bytes}) {
        local.memory.fill_pattern(size);
        local.qp.post(make_send(local.memory.first(size)));
        harness::sleep_ms(quiet_period_ms);
        remote.post_recv(remote.memory);
        remote.expect_completion();
        remote.expect_pattern(remote.memory.first(size), size);
        local.cq.expect_completion();
    }
}

TEST(retry, each_recv_wqe_releases_one_send) {
    auto [remote, local] = EndpointPair();
    for (std::uint64_t id = 0; id < 3; ++id)
        local.qp.post(make_send(local.memory.first(id)).set_wr_id(id));
    for (std::uint64_t id = 0; id < 3; ++id) {
        local.cq.expect_no_completion();
        remote.post_recv(remote.memory);
        local.cq.expect_completion(id);
        CHECK_EQ(remote.expect_completion().byte_len, id);
    }
}

TEST(retry, write_with_imm_waits_for_recv_wqe) {
    auto [remote, local] = EndpointPair();
    local.qp.post(make_rdma_write(local.memory.get_word(), remote.memory).set_immediate(5));
    local.cq.expect_no_completion();
    remote.post_recv({});
    CHECK_EQ(remote.expect_completion().imm_data, 5);
    local.cq.expect_completion();
}

void expect_rnr_failure(std::uint8_t retries) {
    auto [remote, local] = EndpointPair({.rnr_retry = retries});
    local.qp.post_and_wait(make_send(local.memory.get_word()), IBV_WC_RNR_RETRY_EXC_ERR);
    local.qp.wait_for_state(IBV_QPS_ERR);
    remote.wait_for_state(IBV_QPS_RTS);
}

TEST(retry, rnr_retry_0_fails_send_without_recv_wqe) {
    expect_rnr_failure(0);
}

TEST(retry, send_fails_after_rnr_retries_are_exhausted) {
    expect_rnr_failure(3);
}

TEST(retry, rnr_retries_expire_while_sender_sleeps) {
    auto [remote, local] = EndpointPair({.has_channel = true, .rnr_retry = 2});
    local.cq.arm();
    local.qp.post(make_send(local.memory.get_word()));
    local.cq.expect_event();
    local.cq.expect_completion(0, IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST(retry, responder_min_rnr_timer_sets_retry_interval) {
    auto [remote, local] = EndpointPair({.timeout = 20, .rnr_retry = 6});
    remote.run_task([](Endpoint& endpoint) {
        endpoint.qp.modify({{.min_rnr_timer = 31}, IBV_QP_MIN_RNR_TIMER});  // half a second
    });
    local.qp.post(make_send(local.memory.get_word()));
    local.cq.expect_no_completion();
    remote.post_recv(remote.memory);
    local.cq.expect_completion();
}

TEST(retry, rnr_retry_0_succeeds_with_posted_recv_wqe) {
    auto [remote, local] = EndpointPair({.rnr_retry = 0});
    for (int i = 0; i < 50; ++i) expect_traffic_succeeds(local, remote);
}

TEST(retry, wqes_wait_for_peer_rtr_while_sender_sleeps) {
    RemoteEndpoint remote;
    const Endpoint local({.timeout = 17});
    local.memory.fill_pattern(0);
    local.qp.connect(remote.qp.address);
    local.qp.post(make_rdma_write(local.memory.first(100), remote.memory).set_wr_id(1));
    local.qp.post(make_send(local.memory.get_word()).set_wr_id(2));
    local.cq.expect_no_completion();
    remote.expect_poison(remote.memory);
    remote.connect(local.qp.address, IBV_QPS_INIT);
    remote.post_recv(remote.memory.last(8));
    remote.expect_no_completion();
    remote.run_task([peer = local.qp.address](Endpoint& endpoint) {
        endpoint.qp.modify(endpoint.qp.make_transition(IBV_QPS_RTR, peer));
    });
    remote.expect_completion();
    remote.expect_pattern(remote.memory.first(100), 0);
    local.cq.expect_completion(1);
    local.cq.expect_completion(2);
}

TEST(retry, peer_that_never_enters_rtr_exhausts_retry_count) {
    RemoteEndpoint remote;
    const Endpoint local({.timeout = 10, .retry_count = 2});
    remote.connect(local.qp.address, IBV_QPS_INIT);
    local.qp.connect(remote.qp.address);
    local.qp.post_and_wait(make_rdma_write(local.memory.get_word(), remote.memory),
                           IBV_WC_RETRY_EXC_ERR);
}

TEST(progress, thousands_of_sends_complete_without_receiver_polling) {
    constexpr std::size_t count = 5000;
    auto [remote, local] =
        EndpointPair({.memory_bytes = count * 24, .cq_depth = count, .queue_depth = count});
    remote.run_task([](Endpoint& endpoint) {
        for (std::size_t i = 0; i < count; ++i)
            endpoint.qp.post_recv(endpoint.memory.get_slot(i, 24), i);
    });
    local.memory.fill_pattern(0);
    for (std::size_t i = 0; i < count; ++i)
        local.qp.post(make_send(local.memory.get_slot(i, 24)).set_wr_id(i));
    for (std::size_t i = 0; i < count; ++i) local.cq.expect_completion(i);
    remote.run_task([](Endpoint& endpoint) {
        for (std::size_t i = 0; i < count; ++i) endpoint.cq.expect_completion(i);
        endpoint.memory.expect_pattern(0);
    });
}

TEST(progress, megabytes_of_sends_complete_without_receiver_polling) {
    constexpr std::size_t count = 400;
    constexpr std::size_t size = 10'001;
    auto [remote, local] =
        EndpointPair({.memory_bytes = count * size, .cq_depth = count, .queue_depth = count});
    remote.run_task([](Endpoint& endpoint) {
        for (std::size_t i = 0; i < count; ++i)
            endpoint.qp.post_recv(endpoint.memory.get_slot(i, size));
    });
    local.memory.fill_pattern(0);
    for (std::size_t i = 0; i < count; ++i)
        local.qp.post_and_wait(make_send(local.memory.get_slot(i, size)));
    remote.run_task([](Endpoint& endpoint) {
        for (std::size_t i = 0; i < count; ++i) endpoint.cq.expect_completion();
        endpoint.memory.expect_pattern(0);
    });
}

TEST(progress, sq_drains_without_verbs_calls_on_either_side) {
    auto [remote, local] = EndpointPair({.memory_bytes = 64 * 64 * kib});
    local.memory.fill_pattern(0);
    for (std::size_t i = 0; i < 64; ++i) {
        local.qp.post(make_rdma_write(local.memory.get_slot(i, 64 * kib),
                                      remote.memory.get_slot(i, 64 * kib)));
    }
    remote.run_task([](Endpoint& endpoint) {
        endpoint.memory.wait_for_last_byte();
        endpoint.memory.expect_pattern(0);
    });
}

// The progress thread would also resume the SEND, but about a thousand polls later.
TEST(progress, polling_resumes_deferred_send_while_other_cq_is_busy) {
    skip_unless_pinbell("other devices do not make progress in ibv_poll_cq");
    auto [remote, local] = EndpointPair();
    const Cq idle_cq = local.create_cq(8);
    const Qp receiver = local.create_qp(local.create_cq(64));
    const Qp sender = local.create_qp(idle_cq);
    sender.connect(receiver.address);
    receiver.connect(sender.address);
    for (int i = 0; i < 8; ++i) {
        const Qp waiting_qp = local.create_qp(idle_cq);
        remote.connect_new_qp(waiting_qp);
        waiting_qp.post(make_send(local.memory.get_word()));
    }
    const Qp busy_qp = local.create_qp(local.cq);
    busy_qp.connect(busy_qp.address);
    constexpr int round_count = 40;
    constexpr int poll_count = 6;
    int resumed_count = 0;
    for (int round = 0; round < round_count; ++round) {
        for (int poll_index = 0; poll_index < poll_count; ++poll_index)
            busy_qp.post(make_rdma_write(local.memory.get_word(1), local.memory.get_word(2)));
        sender.post(make_send(local.memory.get_word()));
        receiver.post_recv(local.memory.get_word(3));
        int cqe_count = 0;
        for (int poll_index = 0; poll_index < poll_count; ++poll_index) {
            local.cq.expect_completion();
            ibv_wc completion{};
            cqe_count += CHECK_OK(ibv_poll_cq(idle_cq.raw, 1, &completion));
        }
        resumed_count += cqe_count;
        if (cqe_count == 0) idle_cq.expect_completion();
    }
    CHECK(resumed_count > round_count / 2);
}

// Only pinbell's assisted path needs its target to run; then the request must wait, not fail.
void post_to_stopped_target(EndpointPair& pair, const WorkRequest& request, bool has_direct_path,
                            SourceLocation location = SourceLocation()) {
    pair.remote.process.stop();
    pair.local.qp.post(request, location);
    if (has_direct_path || !is_pinbell_device()) {
        pair.local.cq.expect_completion(0, IBV_WC_SUCCESS, location);
        pair.remote.process.resume();
    } else {
        harness::sleep_ms(quiet_period_ms);
        pair.remote.process.resume();
        pair.local.cq.expect_completion(0, IBV_WC_SUCCESS, location);
    }
}

TEST(stopped_target, small_send_completes) {
    EndpointPair pair;
    pair.local.memory.fill_pattern(0);
    pair.remote.post_recv(pair.remote.memory);
    post_to_stopped_target(pair, make_send(pair.local.memory.first(30)), true);
    pair.remote.expect_completion();
    pair.remote.expect_pattern(pair.remote.memory.first(30), 0);
}

TEST(stopped_target, large_send_completes) {
    EndpointPair pair(large_config);
    pair.local.memory.fill_pattern(0);
    pair.remote.post_recv(pair.remote.memory);
    post_to_stopped_target(pair, make_send(pair.local.memory),
                           is_mapped() || is_copied(pair.remote));
    pair.remote.expect_completion();
    pair.remote.expect_pattern(pair.remote.memory, 0);
}

TEST(stopped_target, small_sends_complete_after_send_that_fills_ring) {
    auto [remote, local] = EndpointPair({.memory_bytes = mib});
    if (!is_mapped() && !is_copied(remote))
        harness::skip_test("the assisted path requires a running target");
    constexpr std::size_t sizes[] = {mib, 8, 100, 5000, 256};
    local.memory.fill_pattern(0);
    for (const std::size_t size : sizes) remote.post_recv(remote.memory, size);
    remote.process.stop();
    for (const std::size_t size : sizes) local.qp.post_and_wait(make_send(local.memory.last(size)));
    remote.process.resume();
    for (const std::size_t size : sizes) CHECK_EQ(remote.expect_completion(size).byte_len, size);
    remote.expect_pattern(remote.memory.first(256), mib - 256);
}

TEST(stopped_target, write_and_read_complete) {
    EndpointPair pair(large_config);
    const Span local_buffer = pair.local.memory;
    const bool has_direct_path = is_mapped() || is_copied(pair.remote);
    local_buffer.fill_pattern(0);
    post_to_stopped_target(pair, make_rdma_write(local_buffer, pair.remote.memory),
                           has_direct_path);
    local_buffer.fill_poison();
    post_to_stopped_target(pair, make_rdma_read(local_buffer, pair.remote.memory), has_direct_path);
    local_buffer.expect_pattern(0);
}

TEST(stopped_target, read_observes_earlier_send) {
    EndpointPair pair;
    const Span local_buffer = pair.local.memory;
    local_buffer.first(30).fill_pattern(0);
    pair.remote.post_recv(pair.remote.memory);
    post_to_stopped_target(pair, make_send(local_buffer.first(30)), true);
    post_to_stopped_target(pair, make_rdma_read(local_buffer.last(30), pair.remote.memory), false);
    local_buffer.last(30).expect_pattern(0);
}

TEST(stopped_target, atomic_completes) {
    EndpointPair pair;
    post_to_stopped_target(
        pair, make_fetch_add(pair.local.memory.get_word(), pair.remote.memory, 1), is_mapped());
    CHECK_EQ(pair.remote.load(pair.remote.memory), poison_word + 1);
}

TEST(stopped_target, stopped_process_is_not_reported_dead) {
    skip_unless_pinbell("other devices never wait for their target");
    auto [remote, local] = EndpointPair({.timeout = 8, .retry_count = 1});
    remote.process.stop();
    local.qp.post(make_fetch_add(local.memory.get_word(), remote.memory, 1));
    harness::sleep_ms(200);
    remote.process.resume();
    local.cq.expect_completion();
}

TEST(stopped_target, other_connections_are_not_blocked) {
    RemoteEndpoint stopped(large_config);
    auto [remote, local] = EndpointPair(large_config);
    const Cq cq = local.create_cq(8);
    const Qp blocked_qp = local.create_qp(cq);
    stopped.connect_new_qp(blocked_qp);
    stopped.process.stop();
    blocked_qp.post(make_rdma_write(local.memory, stopped.memory).set_wr_id(1));
    blocked_qp.post(make_fetch_add(local.memory.last(8), stopped.memory, 1).set_wr_id(2));
    expect_traffic_succeeds(local, remote);
    stopped.process.resume();
    cq.expect_completion(1);
    cq.expect_completion(2);
}

}  // namespace
}  // namespace sanity
