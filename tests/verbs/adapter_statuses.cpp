// Statuses, events and limits that follow hardware adapters, where Soft-RoCE mostly does not.
#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

constexpr std::uint32_t bad_key = 0x00de'ad00;

TEST(adapter_statuses, first_request_in_rtr_raises_comm_est_once) {
    skip_on_soft_roce("Soft-RoCE raises no IBV_EVENT_COMM_EST");
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND}) {
        const ScopedTrace trace("opcode %d", opcode);
        RemoteEndpoint remote;
        const Endpoint local;
        local.qp.connect(remote.qp.address, IBV_QPS_RTR);
        remote.connect(local.qp.address);
        local.expect_no_event();
        for (const bool is_first : {true, false}) {
            local.qp.post_recv(local.memory);
            remote.post_and_wait(
                WorkRequest(opcode, local.memory).add_sge(remote.memory.get_word()));
            is_first ? local.expect_event(IBV_EVENT_COMM_EST, local.qp.raw)
                     : local.expect_no_event();
        }
    }
}

TEST(adapter_statuses, atomic_alignment_is_checked_before_rkey) {
    skip_on_soft_roce("Soft-RoCE rejects the post");
    auto [remote, local] = EndpointPair();
    local.qp.post_and_wait(
        make_fetch_add(local.memory.get_word(), remote.memory.subspan(1, 8).with_key(bad_key), 1),
        IBV_WC_REM_INV_REQ_ERR);
}

TEST(adapter_statuses, write_with_imm_and_invalid_rkey_fails_recv_wqe) {
    skip_on_soft_roce("Soft-RoCE gives the receive IBV_WC_REM_ACCESS_ERR");
    auto [remote, local] = EndpointPair();
    remote.post_recv({}, 1);
    local.qp.post_and_wait(
        make_rdma_write(local.memory.get_word(), remote.memory.with_key(bad_key)).set_immediate(1),
        IBV_WC_REM_ACCESS_ERR);
    remote.expect_completion(1, IBV_WC_LOC_ACCESS_ERR);
}

TEST(adapter_statuses, type_2_mw_is_invalidated_only_through_its_qp) {
    skip_on_soft_roce("Soft-RoCE lets any queue pair invalidate it");
    WindowPair pair(IBV_MW_TYPE_2);
    const Span mw_range = pair.window.bind(pair.local.qp, pair.region);
    const Qp other = pair.local.create_qp(pair.local.cq);
    pair.remote.connect_new_qp(other);
    other.post_and_wait(make_local_invalidate(mw_range.rkey), IBV_WC_MW_BIND_ERR);
    expect_access_allowed(pair.remote, mw_range);
}

TEST(adapter_statuses, zero_length_mr_registers_and_grants_no_access) {
    skip_on_soft_roce("Soft-RoCE rejects a zero-length MR");
    auto [remote, local] = EndpointPair();
    const Span empty = local.register_memory(local.memory.first(0));
    expect_access_denied(remote, empty.first(8));
}

TEST(adapter_statuses, max_inline_data_covers_sge_list_size) {
    auto [remote, local] = EndpointPair({.max_sge = 2, .inline_bytes = 0});
    local.memory.fill_pattern(1);
    remote.post_recv(remote.memory);
    local.qp.post_and_wait(
        make_send(local.memory.first(2 * sizeof(ibv_sge))).add_flag(IBV_SEND_INLINE));
    remote.expect_pattern(remote.memory.first(remote.expect_completion().byte_len), 1);
}

TEST(adapter_statuses, object_limits_are_finite_and_max_pd_is_enforced) {
    skip_unless_pinbell("other devices share their limits between processes");
    Device device;
    const ibv_device_attr limits = device.query_device();
    CHECK_LE(limits.max_ah, 1 << 24);
    CHECK_LE(limits.max_cq, 1 << 20);
    CHECK_LE(limits.max_pd, 1 << 20);
    for (int count = 1; count < limits.max_pd; ++count) device.create_pd();
    CHECK_FAILS(ibv_alloc_pd(device.context), ENOMEM);
}

}  // namespace
}  // namespace sanity
