// After an MR is deregistered or a QP is destroyed, no request accesses memory through it.
#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

void expect_writes_to_end(void (*tear_down)(Endpoint&), ibv_wc_status status,
                          SourceLocation location = SourceLocation()) {
    for (const std::size_t size : {64UL, 40 * kib, mib}) {
        auto [remote, local] = EndpointPair(streaming_config);
        start_writing(remote, local.memory.first(size));
        tear_down(local);
        local.memory.fill_poison();
        CHECK_EQ(remote.finish_task<ibv_wc_status>(), status);
        local.memory.expect_poison(location);
    }
}

TEST(teardown, dereg_mr_stops_writes) {
    expect_writes_to_end([](Endpoint& local) { local.destroy(local.memory.mr); },
                         IBV_WC_REM_ACCESS_ERR);
}

TEST(teardown, destroy_qp_stops_writes) {
    expect_writes_to_end([](Endpoint& local) { local.destroy(local.qp.raw); },
                         IBV_WC_RETRY_EXC_ERR);
}

TEST(teardown, reset_qp_stops_writes) {
    skip_on_soft_roce("this corrupts a reference count in Linux 6.1's Soft-RoCE");
    expect_writes_to_end([](Endpoint& local) { local.qp.set_state(IBV_QPS_RESET); },
                         IBV_WC_RETRY_EXC_ERR);
}

TEST(teardown, dereg_mr_stops_atomics) {
    auto [remote, local] = EndpointPair(streaming_config);
    const Span word = local.memory.get_word();
    remote.start_task([=](Endpoint& endpoint) {
        return repeat_until_failure(endpoint, make_fetch_add(endpoint.memory.get_word(), word, 1));
    });
    CHECK(wait_until([=] { return word.load() > poison_word + 10; }));
    local.destroy(word.mr);
    word.fill_poison();
    CHECK_EQ(remote.finish_task<ibv_wc_status>(), IBV_WC_REM_ACCESS_ERR);
    word.expect_poison();
}

TEST(teardown, read_never_returns_data_stored_after_dereg_mr) {
    skip_on_soft_roce("Soft-RoCE in Linux 6.1 lets such a read time out");
    auto [remote, local] = EndpointPair(streaming_config);
    const Span source = local.memory;
    source.fill_pattern(0);
    remote.post_and_wait(make_rdma_read(remote.memory, source));
    remote.start_task([=](Endpoint& endpoint) {
        for (;;) {
            endpoint.qp.post(make_rdma_read(endpoint.memory, source));
            if (const ibv_wc completion = endpoint.cq.wait_for_completion();
                completion.status != IBV_WC_SUCCESS)
                return completion.status;
            endpoint.memory.last(64).expect_pattern(source.size - 64);
        }
    });
    harness::sleep_ms(2);
    local.destroy(source.mr);
    source.last(64).fill_poison();
    CHECK_EQ(remote.finish_task<ibv_wc_status>(), IBV_WC_REM_ACCESS_ERR);
}

TEST(teardown, dereg_mr_stops_sends) {
    for (const std::size_t size : {24UL, mib}) {
        auto [remote, local] = EndpointPair({.memory_bytes = mib});
        for (int i = 0; i < 60; ++i) local.qp.post_recv(local.memory);
        remote.start_task([=](Endpoint& endpoint) {
            endpoint.memory.fill_pattern(0);
            return repeat_until_failure(endpoint, make_send(endpoint.memory.first(size)));
        });
        local.cq.expect_completion();
        local.qp.post_recv(local.memory);
        local.destroy(local.memory.mr);
        local.memory.fill_poison();
        local.qp.post_recv(local.memory);  // in case the sender has used up the others
        CHECK_EQ(remote.finish_task<ibv_wc_status>(), IBV_WC_REM_OP_ERR);
        while (local.cq.wait_for_completion().status == IBV_WC_SUCCESS) {
        }
        local.memory.expect_poison();
    }
}

TEST(teardown, dereg_mr_first_delivers_completed_sends) {
    auto [remote, local] = EndpointPair();
    local.qp.post_recv(local.memory);
    remote.fill_pattern(remote.memory, 0);
    remote.post_and_wait(make_send(remote.memory.first(24)));
    local.destroy(local.memory.mr);
    local.memory.first(24).expect_pattern(0);
    local.memory.fill_poison();
    local.cq.expect_completion();
    local.memory.expect_poison();
}

TEST(teardown, dereg_mr_does_not_affect_other_mrs) {
    auto [remote, local] = EndpointPair(streaming_config);
    start_writing(remote, local.memory.first(4 * kib));
    for (int i = 0; i < 100; ++i)
        local.destroy(local.register_memory(local.memory.first(8 * kib)).mr);
    CHECK(!remote.process.has_pending_input());
    local.destroy(local.memory.mr);
    CHECK_EQ(remote.finish_task<ibv_wc_status>(), IBV_WC_REM_ACCESS_ERR);
}

TEST(teardown, writer_stopped_during_copy_blocks_dereg_mr_or_is_revoked) {
    auto [remote, local] = EndpointPair(streaming_config);
    start_writing(remote, local.memory);
    remote.process.stop();
    const int result = local.try_destroy(local.memory.mr);
    if (result == 0) local.memory.fill_poison();
    remote.process.resume();
    if (result != 0) {
        CHECK_EQ(result, EBUSY);
        local.destroy(local.memory.mr);
        local.memory.fill_poison();
    }
    CHECK_EQ(remote.finish_task<ibv_wc_status>(), IBV_WC_REM_ACCESS_ERR);
    local.memory.expect_poison();
}

TEST(teardown, writer_killed_during_copy_does_not_block_dereg_mr) {
    auto [remote, local] = EndpointPair(streaming_config);
    start_writing(remote, local.memory);
    remote.process.kill();
    local.destroy(local.memory.mr);
}

TEST(teardown, outstanding_read_writes_nothing_after_destroy_qp) {
    auto [remote, local] = EndpointPair(streaming_config);
    remote.fill_pattern(remote.memory, 0);
    remote.process.stop();
    local.qp.post(make_rdma_read(local.memory, remote.memory));
    local.destroy(local.qp.raw);
    local.memory.fill_poison();
    remote.process.resume();
    harness::sleep_ms(quiet_period_ms);
    local.memory.expect_poison();
}

TEST(teardown, deferred_send_is_not_delivered_after_destroy_qp) {
    auto [remote, local] = EndpointPair();
    local.qp.post(make_send(local.memory.get_word()));
    local.cq.expect_no_completion();
    local.destroy(local.qp.raw);
    remote.post_recv(remote.memory);
    remote.expect_no_completion();
}

TEST(teardown, deferred_send_fails_when_target_qp_is_destroyed) {
    auto [remote, local] = EndpointPair();
    local.qp.post(make_send(local.memory.get_word()));
    local.cq.expect_no_completion();
    remote.destroy(remote.qp.raw);
    local.cq.expect_completion(0, IBV_WC_RETRY_EXC_ERR);
}

// ibv_srq_pingpong sends more than its peer waits for, and relies on never polling those errors.
TEST(teardown, retry_error_is_polled_after_earlier_cqes_from_peer) {
    skip_unless_pinbell("an adapter's timeout could end before the first poll");
    auto [remote, local] = EndpointPair({.has_channel = true, .srq_depth = 8});
    const Qp other = local.create_qp(local.cq);
    const Qp other_remote_qp = remote.run_task([to = other.address](Endpoint& endpoint) {
        const Qp qp = endpoint.create_qp(endpoint.cq, endpoint.cq, {}, endpoint.srq);
        qp.connect(to);
        return qp;
    });
    other.connect(other_remote_qp.address);
    local.qp.post_recv(local.memory);
    remote.post_recv(remote.memory);
    other.post(make_send(local.memory.get_word()));
    remote.expect_completion();
    remote.post_and_wait(make_send(remote.memory.get_word()));
    remote.destroy(remote.qp.raw);

    local.qp.post(make_send(local.memory.get_word()).set_wr_id(7));
    local.qp.wait_for_state(IBV_QPS_ERR);
    local.cq.arm();
    ibv_wc all[8];
    CHECK_EQ(ibv_poll_cq(local.cq.raw, 8, all), 2);
    CHECK(all[0].status == IBV_WC_SUCCESS && all[1].status == IBV_WC_SUCCESS);
    local.cq.expect_event();
    local.cq.expect_completion(7, IBV_WC_RETRY_EXC_ERR);
}

TEST(teardown, deferred_send_fails_when_source_is_deregistered) {
    skip_on_soft_roce("Soft-RoCE gives other statuses for an invalid local SGE");
    auto [remote, local] = EndpointPair();
    local.qp.post(make_send(local.memory));
    local.cq.expect_no_completion();
    local.destroy(local.memory.mr);
    remote.post_recv(remote.memory);
    local.cq.expect_completion(0, IBV_WC_LOC_PROT_ERR);
}

constexpr std::size_t final_message_sizes[] = {8, 3000, 60 * kib};

TEST(teardown, dereg_mr_after_last_byte_does_not_fail_write) {
    auto [remote, local] = EndpointPair();
    local.memory.fill_pattern(0);
    for (std::size_t round = 0; round < 60; ++round) {
        const std::size_t size = final_message_sizes[round % 3];
        const Span target = remote.run_task([=](Endpoint& endpoint) {
            return endpoint.register_memory(endpoint.memory).first(size);
        });
        remote.start_task([=](Endpoint& endpoint) {
            target.wait_for_last_byte();
            endpoint.destroy(target.mr);
            target.fill_poison();
        });
        local.qp.post_and_wait(make_rdma_write(local.memory.first(size), target));
        remote.finish_task();
    }
}

TEST(teardown, destroy_qp_after_last_recv_does_not_fail_send) {
    auto [remote, local] = EndpointPair();
    for (std::size_t round = 0; round < 30; ++round) {
        const Qp local_qp = local.create_qp(local.cq);
        const Qp target = remote.connect_new_qp(local_qp);
        remote.start_task([=](Endpoint& endpoint) {
            target.post_recv(endpoint.memory);
            endpoint.cq.expect_completion();
            endpoint.destroy(target.raw);
        });
        local_qp.post_and_wait(make_send(local.memory.first(final_message_sizes[round % 3])));
        remote.finish_task();
    }
}

}  // namespace
}  // namespace sanity
