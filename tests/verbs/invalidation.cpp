// After an MW is invalidated, no request accesses memory through it.
#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

void unbind(WindowPair& pair) {
    pair.window.unbind(pair.local.qp);
}

void deallocate(WindowPair& pair) {
    pair.local.destroy(pair.window.raw);
}

WorkRequest make_send_with_inv(const WindowPair& pair, std::size_t size = 8) {
    return make_send(pair.remote.memory.first(size)).set_invalidate_rkey(pair.window.key);
}

TEST(invalidation, unbind_or_dealloc_revokes_mw_access) {
    for (const ibv_mw_type type : window_types) {
        for (const auto invalidate : {unbind, deallocate}) {
            WindowPair pair(type);
            const Span mw_range = pair.window.bind(pair.local.qp, pair.region);
            expect_access_allowed(pair.remote, mw_range);
            invalidate(pair);
            expect_access_denied(pair.remote, mw_range);
        }
    }
}

TEST(invalidation, zero_length_bind_needs_no_mr) {
    skip_on_soft_roce("Soft-RoCE dereferences the null pointer");
    WindowPair pair(IBV_MW_TYPE_1);
    const Span mw_range = pair.window.bind(pair.local.qp, pair.region);
    pair.window.bind(pair.local.qp, {}, 0);
    expect_access_denied(pair.remote, mw_range.with_key(pair.window.key));
}

TEST(invalidation, mw_can_be_rebound_past_key_wraparound) {
    for (const ibv_mw_type type : window_types) {
        WindowPair pair(type);
        for (std::size_t round = 0; round < 300; ++round) {
            const Span mw_range = pair.window.bind(pair.local.qp, pair.region.get_slot(round, 100));
            if (round % 16 == 0) expect_access_allowed(pair.remote, mw_range);
            unbind(pair);
        }
    }
}

TEST(invalidation, new_mw_does_not_revalidate_deallocated_rkey) {
    WindowPair pair(IBV_MW_TYPE_2);
    const Span stale = pair.window.bind(pair.local.qp, pair.region);
    deallocate(pair);
    pair.local.create_window(IBV_MW_TYPE_2).bind(pair.local.qp, pair.region);
    expect_access_denied(pair.remote, stale);
}

TEST(invalidation, send_with_inv_reports_invalidated_rkey) {
    for (const std::size_t size : {0UL, 8UL, 64 * kib}) {
        WindowPair pair(IBV_MW_TYPE_2);
        const Span mw_range = pair.window.bind(pair.local.qp, pair.region);
        pair.local.qp.post_recv(pair.local.memory);
        pair.remote.fill_pattern(pair.remote.memory, 0);
        pair.remote.post_and_wait(make_send_with_inv(pair, size));
        const ibv_wc received = pair.local.cq.expect_completion();
        CHECK(received.opcode == IBV_WC_RECV && received.byte_len == size);
        CHECK_EQ(received.invalidated_rkey, mw_range.rkey);
        pair.local.memory.first(size).expect_pattern(0);
        expect_access_denied(pair.remote, mw_range);
    }
}

TEST(invalidation, send_with_inv_sets_wc_flag) {
    skip_on_soft_roce("Soft-RoCE reports the kernel's value of IBV_WC_WITH_INV");
    WindowPair pair(IBV_MW_TYPE_2);
    pair.window.bind(pair.local.qp, pair.region);
    pair.local.qp.post_recv(pair.local.memory);
    CHECK_EQ(pair.remote
                 .run_task([send = make_send_with_inv(pair)](Endpoint& endpoint) {
                     return endpoint.qp.post_and_wait(send);
                 })
                 .opcode,
             IBV_WC_SEND);
    CHECK_EQ(pair.local.cq.expect_completion().wc_flags & (IBV_WC_WITH_INV | IBV_WC_WITH_IMM),
             IBV_WC_WITH_INV);
}

TEST(invalidation, send_with_inv_is_ordered_with_writes_without_target_polling) {
    for (const std::uint32_t srq_depth : {0, 4}) {
        WindowPair pair(IBV_MW_TYPE_2, {.srq_depth = srq_depth});
        const Span mw_range = pair.window.bind(pair.local.qp, pair.region);
        pair.local.qp.post_recv(pair.local.memory);
        pair.remote.run_task([mw_range, send = make_send_with_inv(pair)](Endpoint& endpoint) {
            endpoint.memory.fill_pattern(0);
            endpoint.qp.post(make_rdma_write(endpoint.memory.first(kib), mw_range).set_wr_id(1));
            endpoint.qp.post(send);
            endpoint.qp.post(
                make_rdma_write(endpoint.memory.first(kib), mw_range.last(kib)).set_wr_id(2));
            endpoint.cq.expect_completion(1);
            endpoint.cq.expect_completion(0);
            endpoint.cq.expect_completion(2, IBV_WC_REM_ACCESS_ERR);
        });
        pair.region.expect_pattern_only_in(mw_range.first(kib), 0);
    }
}

TEST(invalidation, send_with_inv_releases_mw_and_mr) {
    WindowPair pair(IBV_MW_TYPE_2);
    for (std::size_t round = 0; round < 10; ++round) {
        expect_access_allowed(pair.remote,
                              pair.window.bind(pair.local.qp, pair.region.get_slot(round, kib)));
        pair.local.qp.post_recv(pair.local.memory);
        pair.remote.post_and_wait(make_send_with_inv(pair));
        pair.local.cq.expect_completion();
    }
    pair.local.destroy(pair.region.mr);
}

TEST(invalidation, send_with_inv_accepts_only_type_2_mw_rkey) {
    skip_on_soft_roce("Soft-RoCE acknowledges such a send");
    for (const bool uses_mr_rkey : {true, false}) {
        WindowPair pair(IBV_MW_TYPE_1);
        pair.window.bind(pair.local.qp, pair.region);
        if (uses_mr_rkey) pair.window.key = pair.local.memory.rkey;
        pair.local.qp.post_recv(pair.local.memory);
        pair.remote.run_task([send = make_send_with_inv(pair)](Endpoint& endpoint) {
            endpoint.qp.post(send);
            CHECK_NE(endpoint.cq.wait_for_completion().status, IBV_WC_SUCCESS);
        });
    }
}

TEST(invalidation, uc_send_with_invalid_rkey_fails_receiver) {
    skip_unless_pinbell("adapters differ in whether UC drops such a send");
    auto [remote, local] = EndpointPair(uc_config);
    remote.fill_pattern(remote.memory, 0);
    for (std::uint64_t id = 0; id < 2; ++id) local.qp.post_recv(local.memory.get_slot(id, kib), id);
    remote.post_and_wait(
        make_send(remote.memory.get_word()).set_invalidate_rkey(local.memory.rkey));
    remote.post_and_wait(make_send(remote.memory.first(kib)));
    for (std::uint64_t id = 0; id < 2; ++id) local.cq.expect_completion(id, IBV_WC_WR_FLUSH_ERR);
    local.expect_event(IBV_EVENT_QP_ACCESS_ERR, local.qp.raw);
    local.memory.get_slot(1, kib).expect_poison();
}

TEST(invalidation, local_inv_accepts_only_type_2_mw_rkey) {
    for (const int key_index : {0, 1, 2}) {
        const ScopedTrace trace("key %d", key_index);
        WindowPair pair(key_index == 0 ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2);
        const std::uint32_t key = pair.window.bind(pair.local.qp, pair.region).rkey;
        const std::uint32_t keys[] = {key, ibv_inc_rkey(key), pair.local.memory.rkey};
        pair.local.qp.post(make_local_invalidate(keys[key_index]));
        CHECK_NE(pair.local.cq.wait_for_completion().status, IBV_WC_SUCCESS);
    }
}

void expect_writes_to_end(ibv_mw_type type, void (*invalidate)(WindowPair&)) {
    for (const std::size_t size : {64UL, mib}) {
        WindowPair pair(type, streaming_config);
        start_writing(pair.remote, pair.window.bind(pair.local.qp, pair.region.first(size)));
        invalidate(pair);
        pair.region.fill_poison();
        CHECK_EQ(pair.remote.finish_task<ibv_wc_status>(), IBV_WC_REM_ACCESS_ERR);
        pair.region.expect_poison();
    }
}

TEST(invalidation, unbind_stops_concurrent_writes) {
    skip_unless_pinbell("an adapter may flush the request once the writer has been denied");
    for (const ibv_mw_type type : window_types) {
        expect_writes_to_end(type, unbind);
    }
}

TEST(invalidation, dealloc_mw_stops_concurrent_writes) {
    for (const ibv_mw_type type : window_types) expect_writes_to_end(type, deallocate);
}

TEST(invalidation, rebind_stops_concurrent_writes) {
    skip_unless_pinbell("an adapter may flush the request once the writer has been denied");
    expect_writes_to_end(IBV_MW_TYPE_1,
                         [](WindowPair& pair) { pair.window.bind(pair.local.qp, pair.region); });
}

TEST(invalidation, unbind_waits_for_or_revokes_writer_stopped_during_copy) {
    skip_unless_pinbell("an adapter's writes continue while their process is stopped");
    WindowPair pair(IBV_MW_TYPE_2, streaming_config);
    start_writing(pair.remote, pair.window.bind(pair.local.qp, pair.region));
    pair.remote.process.stop();
    const Thread resume_thread([&] {
        harness::sleep_ms(quiet_period_ms);
        pair.remote.process.resume();
    });
    unbind(pair);
    pair.region.fill_poison();
    CHECK_EQ(pair.remote.finish_task<ibv_wc_status>(), IBV_WC_REM_ACCESS_ERR);
    pair.region.expect_poison();
}

TEST(invalidation, unbind_does_not_wait_for_writer_killed_during_copy) {
    WindowPair pair(IBV_MW_TYPE_2, streaming_config);
    start_writing(pair.remote, pair.window.bind(pair.local.qp, pair.region));
    pair.remote.process.kill();
    unbind(pair);
    pair.local.destroy(pair.region.mr);
}

TEST(invalidation, unbind_does_not_affect_traffic_through_mr_rkey) {
    WindowPair pair(IBV_MW_TYPE_2, streaming_config);
    const Span remote_mr = pair.local.register_memory(pair.region, all_access | IBV_ACCESS_MW_BIND);
    start_writing(pair.remote, remote_mr.first(16 * kib));
    for (int i = 0; i < 30; ++i) {
        pair.window.bind(pair.local.qp, remote_mr);
        unbind(pair);
    }
    CHECK(!pair.remote.process.has_pending_input());
    pair.local.destroy(remote_mr.mr);
    CHECK_EQ(pair.remote.finish_task<ibv_wc_status>(), IBV_WC_REM_ACCESS_ERR);
}

}  // namespace
}  // namespace sanity
