// Each error produces the CQE status, QP states and asynchronous event that an adapter produces.
#include "verbs/fixture/endpoint.h"

namespace sanity {
namespace {

constexpr std::size_t large_bytes = 100 * kib;
constexpr EndpointConfig large_config{.memory_bytes = large_bytes};
constexpr std::uint32_t key_corruption_mask = 0x5a'5a00;
constexpr const char* local_status_reason =
    "Soft-RoCE gives other statuses for an invalid local SGE";
constexpr const char* post_rejected_reason =
    "Soft-RoCE rejects a misaligned atomic when it is posted";

using RequestFactory = WorkRequest (*)(Span local_buffer, Span remote_buffer);

WorkRequest make_increment(Span result, Span word) {
    return make_fetch_add(result, word, 1);
}

// Runs a request on `select_target(remote)`, and expects both QPs to fail with their memory
// unchanged.
void expect_denied(RequestFactory make, Span (*select_target)(Endpoint&),
                   const EndpointConfig& target = {}, SourceLocation location = SourceLocation()) {
    auto [remote, local] = EndpointPair({}, target);
    const Span remote_buffer =
        remote.run_task([=](Endpoint& endpoint) { return select_target(endpoint); });
    local.memory.fill_pattern(0);
    local.qp.post_and_wait(make(local.memory.first(remote_buffer.size), remote_buffer),
                           IBV_WC_REM_ACCESS_ERR, location);
    local.qp.wait_for_state(IBV_QPS_ERR, location);
    remote.wait_for_state(IBV_QPS_ERR, location);
    local.memory.expect_pattern(0, location);
    remote.expect_poison(remote_buffer, location);
}

void expect_all_denied(Span (*select_target)(Endpoint&),
                       SourceLocation location = SourceLocation()) {
    for (const RequestFactory make : {make_rdma_write, make_rdma_read, make_increment})
        expect_denied(make, select_target, {}, location);
}

template <unsigned access_flag>
Span register_without(Endpoint& endpoint) {
    return endpoint.register_memory(endpoint.memory, all_access & ~access_flag).get_word();
}

Span get_first_word(Endpoint& endpoint) {
    return endpoint.memory.get_word();
}

TEST(access, unknown_rkey_is_denied) {
    expect_all_denied([](Endpoint& endpoint) {
        return endpoint.memory.get_word().with_key(endpoint.memory.rkey ^ key_corruption_mask);
    });
}

TEST(access, rkey_zero_is_denied) {
    expect_all_denied([](Endpoint& endpoint) { return endpoint.memory.get_word().with_key(0); });
}

TEST(access, rkey_of_other_pd_is_denied) {
    expect_all_denied([](Endpoint& endpoint) { return endpoint.allocate_in_new_pd(8); });
}

TEST(access, range_starting_before_mr_is_denied) {
    expect_all_denied([](Endpoint& endpoint) {
        return endpoint.memory.get_word().with_key(
            endpoint.register_memory(endpoint.memory.subspan(1, 100)).rkey);
    });
}

TEST(access, range_ending_one_byte_past_mr_is_denied) {
    expect_all_denied([](Endpoint& endpoint) {
        return endpoint.register_memory(endpoint.memory.first(15)).get_word(1);
    });
}

TEST(access, long_write_ending_past_mr_writes_nothing) {
    expect_denied(make_rdma_write, [](Endpoint& endpoint) {
        return endpoint.register_memory(endpoint.memory.first(40 * kib)).first(40 * kib + 1);
    });
}

TEST(access, wrapping_address_is_denied) {
    expect_all_denied([](Endpoint& endpoint) {
        Span wrapping = endpoint.memory.get_word();
        wrapping.address = UINT64_MAX - 7;
        return wrapping;
    });
}

TEST(access, mr_access_flags_are_enforced) {
    expect_denied(make_rdma_write, register_without<IBV_ACCESS_REMOTE_WRITE>);
    expect_denied(make_rdma_read, register_without<IBV_ACCESS_REMOTE_READ>);
    expect_denied(make_increment, register_without<IBV_ACCESS_REMOTE_ATOMIC>);
}

TEST(access, qp_access_flags_are_enforced) {
    skip_on_soft_roce("Soft-RoCE reports this as an invalid request");
    expect_denied(make_rdma_write, get_first_word,
                  {.access = all_access & ~IBV_ACCESS_REMOTE_WRITE});
    expect_denied(make_rdma_read, get_first_word, {.access = all_access & ~IBV_ACCESS_REMOTE_READ});
    expect_denied(make_increment, get_first_word,
                  {.access = all_access & ~IBV_ACCESS_REMOTE_ATOMIC});
}

TEST(access, qp_access_flags_cleared_in_rts_are_enforced) {
    auto [remote, local] = EndpointPair();
    local.qp.post_and_wait(make_rdma_write(local.memory.get_word(), remote.memory));
    remote.run_task([](Endpoint& endpoint) {
        endpoint.qp.modify({{.qp_access_flags = 0}, IBV_QP_ACCESS_FLAGS});
    });
    local.qp.post(make_rdma_write(local.memory.get_word(), remote.memory));
    CHECK_NE(local.cq.wait_for_completion().status, IBV_WC_SUCCESS);
}

TEST(access, send_needs_no_remote_access_flags) {
    auto [remote, local] = EndpointPair({.access = 0});
    const Span from = local.allocate(large_bytes, 0);
    const Span into = remote.allocate(large_bytes, IBV_ACCESS_LOCAL_WRITE);
    from.fill_pattern(0);
    remote.post_recv(into);
    local.qp.post_and_wait(make_send(from));
    remote.expect_completion();
    remote.expect_pattern(into, 0);
}

TEST(access, stale_rkey_never_matches_newer_mr) {
    auto [remote, local] = EndpointPair();
    local.qp.post_and_wait(make_rdma_write(local.memory.get_word(), remote.memory));
    remote.run_task([](Endpoint& endpoint) {
        endpoint.destroy(endpoint.memory.mr);
        for (int i = 0; i < 600; ++i) {
            const Span newer = endpoint.register_memory(endpoint.memory.get_word());
            CHECK_NE(newer.rkey, endpoint.memory.rkey);
            if (i < 599) endpoint.destroy(newer.mr);
        }
    });
    local.memory.fill_pattern(0);
    local.qp.post_and_wait(make_rdma_write(local.memory.get_word(), remote.memory),
                           IBV_WC_REM_ACCESS_ERR);
    remote.expect_poison(remote.memory);
}

TEST(access, access_error_raises_async_event_at_sleeping_responder) {
    skip_on_soft_roce("Soft-RoCE raises no event for a failed request");
    auto [remote, local] = EndpointPair();
    remote.start_task([](Endpoint& endpoint) {
        endpoint.expect_event(IBV_EVENT_QP_ACCESS_ERR, endpoint.qp.raw);
    });
    local.qp.post_and_wait(make_rdma_write(local.memory, remote.memory.with_key(0)),
                           IBV_WC_REM_ACCESS_ERR);
    remote.finish_task();
}

TEST(access, access_error_flushes_responder_recv_wqes) {
    auto [remote, local] = EndpointPair();
    remote.post_recv(remote.memory, 1);
    remote.post_recv(remote.memory, 2);
    local.qp.post(make_send(local.memory.get_word()).set_unsignaled());
    local.qp.post_and_wait(make_rdma_write(local.memory, remote.memory.with_key(0)),
                           IBV_WC_REM_ACCESS_ERR);
    remote.expect_completion(1);
    remote.expect_completion(2, IBV_WC_WR_FLUSH_ERR);
}

TEST(errors, misaligned_atomic_is_invalid_request) {
    skip_on_soft_roce(post_rejected_reason);
    auto [remote, local] = EndpointPair();
    local.qp.post_and_wait(make_increment(local.memory.get_word(), remote.memory.subspan(4, 8)),
                           IBV_WC_REM_INV_REQ_ERR);
    local.qp.wait_for_state(IBV_QPS_ERR);
    remote.wait_for_state(IBV_QPS_ERR);
    remote.expect_poison(remote.memory);
}

TEST(errors, misaligned_atomic_raises_async_event_at_responder) {
    skip_on_soft_roce(post_rejected_reason);
    auto [remote, local] = EndpointPair();
    local.qp.post_and_wait(make_increment(local.memory.get_word(), remote.memory.subspan(1, 8)),
                           IBV_WC_REM_INV_REQ_ERR);
    remote.run_task(
        [](Endpoint& endpoint) { endpoint.expect_event(IBV_EVENT_QP_REQ_ERR, endpoint.qp.raw); });
}

// Sends a small and a large message into the receive buffer `make_buffer(remote, size)`.
void expect_bad_receive(Span (*make_buffer)(Endpoint&, std::size_t), ibv_wc_status sender_status,
                        ibv_wc_status receiver_status, SourceLocation location = SourceLocation()) {
    for (const std::size_t size : {20UL, large_bytes}) {
        auto [remote, local] = EndpointPair(large_config);
        const Span into =
            remote.run_task([=](Endpoint& endpoint) { return make_buffer(endpoint, size); });
        remote.post_recv(into, 1);
        remote.post_recv(remote.memory, 2);
        local.memory.fill_pattern(0);
        local.qp.post_and_wait(make_send(local.memory.first(size)), sender_status, location);
        remote.expect_completion(1, receiver_status, location);
        remote.expect_completion(2, IBV_WC_WR_FLUSH_ERR, location);
        local.qp.wait_for_state(IBV_QPS_ERR, location);
        remote.wait_for_state(IBV_QPS_ERR, location);
        remote.expect_poison(into.subspan(size - 1, 1), location);
    }
}

void expect_unprotected_receive(Span (*make_buffer)(Endpoint&, std::size_t),
                                SourceLocation location = SourceLocation()) {
    skip_on_soft_roce(local_status_reason);
    expect_bad_receive(make_buffer, IBV_WC_REM_OP_ERR, IBV_WC_LOC_PROT_ERR, location);
}

TEST(errors, short_recv_buffer_fails_both_sides) {
    skip_on_soft_roce("Soft-RoCE gives other statuses for a short receive");
    expect_bad_receive(
        [](Endpoint& endpoint, std::size_t size) { return endpoint.memory.first(size - 1); },
        IBV_WC_REM_INV_REQ_ERR, IBV_WC_LOC_LEN_ERR);
}

TEST(errors, recv_with_unknown_lkey_fails_both_sides) {
    expect_unprotected_receive([](Endpoint& endpoint, std::size_t) {
        return endpoint.memory.with_key(endpoint.memory.lkey ^ key_corruption_mask);
    });
}

TEST(errors, recv_past_mr_end_fails_both_sides) {
    expect_unprotected_receive([](Endpoint& endpoint, std::size_t size) {
        return endpoint.register_memory(endpoint.memory.first(size - 1)).first(size);
    });
}

TEST(errors, recv_without_local_write_fails_both_sides) {
    expect_unprotected_receive([](Endpoint& endpoint, std::size_t) {
        return endpoint.register_memory(endpoint.memory, 0);
    });
}

TEST(errors, recv_with_lkey_of_other_pd_fails_both_sides) {
    expect_unprotected_receive(
        [](Endpoint& endpoint, std::size_t size) { return endpoint.allocate_in_new_pd(size); });
}

TEST(errors, recv_into_deregistered_mr_fails_both_sides) {
    skip_on_soft_roce(local_status_reason);
    auto [remote, local] = EndpointPair();
    remote.post_recv(remote.memory);
    remote.destroy(remote.memory.mr);
    local.memory.fill_pattern(0);
    local.qp.post_and_wait(make_send(local.memory.get_word()), IBV_WC_REM_OP_ERR);
    remote.expect_completion(0, IBV_WC_LOC_PROT_ERR);
    remote.expect_poison(remote.memory);
}

WorkRequest make_send_ignoring_target(Span from, Span /*unused*/) {
    return make_send(from);
}

// An invalid local SGE fails only the requester.
void expect_local_fault(std::initializer_list<RequestFactory> factories,
                        Span (*select_buffer)(Endpoint&),
                        SourceLocation location = SourceLocation()) {
    for (const RequestFactory make : factories) {
        auto [remote, local] = EndpointPair();
        remote.post_recv(remote.memory);
        remote.fill_pattern(remote.memory, 0);
        const Span local_buffer = select_buffer(local);
        local.qp.post_and_wait(make(local_buffer, remote.memory), IBV_WC_LOC_PROT_ERR, location);
        local.qp.wait_for_state(IBV_QPS_ERR, location);
        remote.wait_for_state(IBV_QPS_RTS, location);
        local_buffer.expect_poison(location);
        if (make != make_increment) remote.expect_pattern(remote.memory, 0, location);
    }
}

TEST(errors, unknown_lkey_is_protection_error) {
    skip_on_soft_roce(local_status_reason);
    expect_local_fault(
        {make_send_ignoring_target, make_rdma_write, make_rdma_read, make_increment},
        [](Endpoint& local) {
            return local.memory.get_word().with_key(local.memory.lkey ^ key_corruption_mask);
        });
}

TEST(errors, sge_past_mr_end_is_protection_error) {
    skip_on_soft_roce(local_status_reason);
    expect_local_fault(
        {make_send_ignoring_target, make_rdma_write, make_rdma_read, make_increment},
        [](Endpoint& local) { return local.register_memory(local.memory.first(7)).get_word(); });
}

TEST(errors, lkey_of_other_pd_is_protection_error) {
    skip_on_soft_roce(local_status_reason);
    expect_local_fault({make_send_ignoring_target, make_rdma_read},
                       [](Endpoint& local) { return local.allocate_in_new_pd(8); });
}

TEST(errors, response_buffer_requires_local_write) {
    expect_local_fault({make_rdma_read, make_increment},
                       [](Endpoint& local) { return local.allocate(8, 0); });
}

TEST(errors, unsignaled_failure_completes_and_flushes_later_wqes) {
    auto [remote, local] = EndpointPair();
    const Span local_buffer = local.memory.get_word();
    local_buffer.fill_pattern(0);
    local.qp.post(make_rdma_write(local_buffer, remote.memory).set_wr_id(1));
    local.qp.post(
        make_rdma_write(local_buffer, remote.memory.with_key(0)).set_wr_id(2).set_unsignaled());
    local.qp.post(
        make_rdma_write(local_buffer, remote.memory.get_word(1)).set_wr_id(3).set_unsignaled());
    local.qp.post(make_rdma_write(local_buffer, remote.memory.get_word(2)).set_wr_id(4));
    local.cq.expect_completion(1);
    CHECK_EQ(local.cq.expect_completion(2, IBV_WC_REM_ACCESS_ERR).qp_num,
             local.qp.address.qp_number);
    local.cq.expect_completion(3, IBV_WC_WR_FLUSH_ERR);
    local.cq.expect_completion(4, IBV_WC_WR_FLUSH_ERR);
    remote.run_task([](Endpoint& endpoint) {
        endpoint.memory.expect_pattern_only_in(endpoint.memory.get_word(), 0);
    });
}

TEST(errors, failed_send_flushes_local_recv_wqes) {
    skip_on_soft_roce(local_status_reason);
    auto [remote, local] = EndpointPair();
    local.qp.post_recv(local.memory, 1);
    local.qp.post_and_wait(make_send(local.memory.with_key(0)), IBV_WC_LOC_PROT_ERR);
    local.cq.expect_completion(1, IBV_WC_WR_FLUSH_ERR);
}

TEST(errors, failure_does_not_affect_other_qps) {
    auto [remote, local] = EndpointPair();
    const Qp failing_qp = local.create_qp(local.cq);
    remote.connect_new_qp(failing_qp);
    failing_qp.post_and_wait(make_rdma_write(local.memory, remote.memory.with_key(0)),
                             IBV_WC_REM_ACCESS_ERR);
    expect_traffic_succeeds(local, remote);
}

constexpr EndpointConfig small_cq_config{.cq_depth = 6};

TEST(cq_overrun, cq_holds_reported_number_of_cqes) {
    auto [remote, local] = EndpointPair(small_cq_config);
    const int capacity = local.cq.raw->cqe;
    CHECK_LE(small_cq_config.cq_depth, capacity);
    for (int i = 0; i < capacity; ++i)
        local.qp.post(make_rdma_write(local.memory.get_word(), remote.memory));
    CHECK(!wait_until_readable(local.context->async_fd, quiet_period_ms));
    for (int i = 0; i < capacity; ++i) local.cq.expect_completion();
}

TEST(cq_overrun, send_cqe_overrun_raises_cq_err) {
    auto [remote, local] = EndpointPair(small_cq_config);
    for (int i = 0; i <= local.cq.raw->cqe; ++i) {
        local.qp.post(make_rdma_write(local.memory.get_word(), remote.memory));
    }
    local.expect_event(IBV_EVENT_CQ_ERR, local.cq.raw);
}

TEST(cq_overrun, recv_cqe_overrun_raises_cq_err) {
    auto [remote, local] = EndpointPair(small_cq_config, EndpointConfig());
    const int count = local.cq.raw->cqe + 1;
    for (int i = 0; i < count; ++i) local.qp.post_recv(local.memory);
    remote.run_task([=](Endpoint& endpoint) {
        for (int i = 0; i < count; ++i) endpoint.qp.post(make_send(endpoint.memory.get_word()));
        for (int i = 0; i < count; ++i) static_cast<void>(endpoint.cq.wait_for_completion());
    });
    static_cast<void>(local.qp.query());  // makes pinbell deliver queued SENDs
    local.expect_event(IBV_EVENT_CQ_ERR, local.cq.raw);
}

}  // namespace
}  // namespace sanity
