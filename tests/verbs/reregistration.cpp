// ibv_rereg_mr(): changing an MR's access flags, PD or translation.
#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

constexpr const char* no_rereg_reason = "Soft-RoCE does not support ibv_rereg_mr";

int try_set_access(Span region, unsigned access) {
    return ibv_rereg_mr(region.mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0,
                        static_cast<int>(access));
}

int try_set_pd(Span region, ibv_pd* domain) {
    return ibv_rereg_mr(region.mr, IBV_REREG_MR_CHANGE_PD, domain, nullptr, 0, 0);
}

int try_set_translation(Span region, Span memory) {
    return ibv_rereg_mr(region.mr, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, memory.bytes,
                        memory.size, 0);
}

Span set_translation(Span region, Span memory) {
    CHECK_EQ(try_set_translation(region, memory), 0);
    const ibv_mr& moved = *region.mr;
    CHECK(moved.addr == memory.bytes && moved.length == memory.size);
    if (is_pinbell_device()) CHECK(moved.lkey == region.lkey && moved.rkey == region.rkey);
    return {memory.bytes, memory.size, memory.address, moved.lkey, moved.rkey, region.mr};
}

TEST(reregistration, rereg_adds_access_flags) {
    skip_on_soft_roce(no_rereg_reason);
    auto [remote, local] = EndpointPair();
    const Span region = local.allocate(20 * kib, IBV_ACCESS_REMOTE_READ);
    remote.post_and_wait(make_rdma_read(remote.memory.first(region.size), region));
    CHECK_EQ(try_set_access(region, all_access), 0);
    expect_access_allowed(remote, region);
}

TEST(reregistration, rereg_removes_only_omitted_access_flags) {
    skip_on_soft_roce(no_rereg_reason);
    auto [remote, local] = EndpointPair();
    expect_access_allowed(remote, local.memory);
    CHECK_EQ(try_set_access(local.memory, IBV_ACCESS_REMOTE_READ), 0);
    remote.post_and_wait(make_rdma_read(remote.memory, local.memory));
    expect_access_denied(remote, local.memory);
}

TEST(reregistration, rereg_changes_pd) {
    skip_on_soft_roce(no_rereg_reason);
    auto [remote, local] = EndpointPair();
    const Span region = local.allocate_in_new_pd(20 * kib);
    ibv_pd* other_pd = region.mr->pd;
    CHECK_EQ(try_set_pd(region, local.pd), 0);
    CHECK_EQ(region.mr->pd, local.pd);
    expect_access_allowed(remote, region);
    CHECK_EQ(try_set_pd(region, other_pd), 0);
    CHECK_EQ(local.try_destroy(other_pd), EBUSY);
    expect_access_denied(remote, region);
    CHECK_EQ(try_set_pd(region, local.pd), 0);
    local.destroy(other_pd);
}

TEST(reregistration, rereg_changes_translation_to_any_memory_kind) {
    skip_on_soft_roce(no_rereg_reason);
    auto [remote, local] = EndpointPair();
    const Span ranges[] = {local.map_memory(64 * kib, MemoryKind::memfd),
                           local.map_memory(9000, MemoryKind::ordinary),
                           local.map_memory(20 * kib, MemoryKind::memfd).subspan(5, 100)};
    Span region = local.allocate(kib);
    for (const Span& range : ranges) {
        const Span before = region;
        expect_access_allowed(remote, before);
        before.fill_poison();
        region = set_translation(before, range);
        expect_access_allowed(remote, region);
        local.qp.post_and_wait(make_rdma_write(region, remote.memory.last(region.size)));
        remote.expect_pattern(remote.memory.last(region.size), 1);
        before.expect_poison();
    }
    expect_access_denied(remote, ranges[0].with_key(region.rkey));
}

TEST(reregistration, rereg_grows_and_shrinks_mr) {
    skip_on_soft_roce(no_rereg_reason);
    auto [remote, local] = EndpointPair();
    const Span memory = local.map_memory(64 * kib);
    const Span whole = set_translation(local.register_memory(memory.first(100)), memory);
    expect_access_allowed(remote, whole);
    const Span part = set_translation(whole, memory.first(100));
    expect_access_denied(remote, part.first(101));
}

TEST(reregistration, rereg_changes_translation_pd_and_access_together) {
    skip_on_soft_roce(no_rereg_reason);
    auto [remote, local] = EndpointPair();
    const Span memory = local.map_memory(20 * kib);
    ibv_mr* region = local.allocate_in_new_pd(kib).mr;
    memory.fill_pattern(0);
    constexpr int all_changes =
        IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS;
    CHECK_EQ(ibv_rereg_mr(region, all_changes, local.pd, memory.bytes, memory.size,
                          IBV_ACCESS_REMOTE_READ),
             0);
    remote.post_and_wait(
        make_rdma_read(remote.memory.first(memory.size), memory.with_key(region->rkey)));
    remote.expect_pattern(remote.memory.first(memory.size), 0);
    expect_access_denied(remote, memory.with_key(region->rkey));
}

TEST(reregistration, failed_rereg_leaves_mr_usable) {
    skip_unless_pinbell("on other devices a failure may invalidate the MR");
    auto [remote, local] = EndpointPair();
    const Span region = local.memory;
    CHECK_NE(try_set_translation(region, make_span(reinterpret_cast<void*>(4 * kib), kib)), 0);
    CHECK_NE(try_set_translation(region, region.first(0)), 0);
    CHECK_NE(try_set_access(region, IBV_ACCESS_REMOTE_WRITE), 0);
    CHECK_NE(try_set_pd(region, Device().pd), 0);
    CHECK_NE(ibv_rereg_mr(region.mr, 1 << 10, nullptr, nullptr, 0, 0), 0);
    CHECK(region.mr->addr == region.bytes && region.mr->length == region.size);
    expect_access_allowed(remote, region);
}

TEST(reregistration, rereg_cannot_make_read_only_pages_writable) {
    skip_on_soft_roce(no_rereg_reason);
    static constexpr std::uint8_t constant[64] = {1};
    Device device;
    const Span region =
        device.register_memory(make_span(const_cast<std::uint8_t*>(constant), sizeof constant), 0);
    CHECK_NE(try_set_access(region, all_access), 0);
}

TEST(reregistration, rereg_is_rejected_while_mw_is_bound) {
    skip_on_soft_roce(no_rereg_reason);
    WindowPair pair(IBV_MW_TYPE_1);
    const Span mw_range = pair.window.bind(pair.local.qp, pair.region);
    CHECK_NE(try_set_translation(pair.region, pair.local.memory), 0);
    expect_access_allowed(pair.remote, mw_range);
}

TEST(reregistration, rereg_first_delivers_completed_sends) {
    skip_on_soft_roce(no_rereg_reason);
    auto [remote, local] = EndpointPair();
    local.qp.post_recv(local.memory);
    remote.fill_pattern(remote.memory, 0);
    remote.post_and_wait(make_send(remote.memory.first(24)));
    set_translation(local.memory, local.memory.last(kib));
    local.memory.first(24).expect_pattern(0);
    local.cq.expect_completion();
}

void expect_writes_to_end(void (*change)(Span region)) {
    skip_on_soft_roce(no_rereg_reason);
    for (const std::size_t size : {64UL, mib / 2}) {
        auto [remote, local] = EndpointPair(streaming_config);
        start_writing(remote, local.memory.first(size));
        change(local.memory);
        local.memory.fill_poison();
        CHECK_EQ(remote.finish_task<ibv_wc_status>(), IBV_WC_REM_ACCESS_ERR);
        local.memory.expect_poison();
    }
}

TEST(reregistration, rereg_stops_writes_to_old_range) {
    expect_writes_to_end([](Span region) { set_translation(region, region.last(kib)); });
}

TEST(reregistration, rereg_stops_writes_after_removing_access) {
    expect_writes_to_end([](Span region) { CHECK_EQ(try_set_access(region, 0), 0); });
}

}  // namespace
}  // namespace sanity
