// Binding memory windows: the access that they grant, to which QPs, and which binds fail.
#include "verbs/fixture/endpoint.h"

namespace sanity {
namespace {

template <class Check>
void for_each_mw_type(Check check) {
    for (const ibv_mw_type type : window_types) {
        const ScopedTrace trace("with a window of type %d", type);
        WindowPair pair(type);
        check(pair);
    }
}

void expect_bind_error(WindowPair& pair, Span range, unsigned access = remote_access,
                       SourceLocation location = SourceLocation()) {
    if (!is_linux_older_than(6, 12))
        skip_on_soft_roce("Soft-RoCE in Linux 6.12 reports a failed bind as a flush");
    pair.window.post_bind(pair.local.qp, range, access, location);
    pair.local.cq.expect_completion(0, IBV_WC_MW_BIND_ERR, location);
    pair.local.qp.wait_for_state(IBV_QPS_ERR, location);
}

// Reconnects the pair through a new local QP in `pair.local.pd`.
void reconnect(EndpointPair& pair) {
    pair.local.qp = pair.local.create_qp(pair.local.cq);
    pair.remote.set_state(IBV_QPS_RESET);
    connect(pair.local, pair.remote);
}

TEST(memory_windows, mw_initializes_public_fields_and_references_pd) {
    for (const ibv_mw_type type : window_types) {
        Device device;
        const ibv_mw& window = *device.create_window(type).raw;
        CHECK(window.context == device.context && window.pd == device.pd && window.type == type);
        CHECK_NE(window.rkey, 0);
        CHECK_EQ(device.try_destroy(device.pd), EBUSY);
        CHECK_EQ(ibv_alloc_mw(device.pd, static_cast<ibv_mw_type>(3)), nullptr);
    }
}

TEST(memory_windows, mw_grants_access_to_part_of_mr_without_remote_access) {
    for_each_mw_type([](WindowPair& pair) {
        const Span mw_range = pair.window.bind(pair.local.qp, pair.region.subspan(104, 40 * kib));
        expect_access_allowed(pair.remote, mw_range);
        pair.region.expect_pattern_only_in(mw_range, 1);
        mw_range.store(5);
        pair.remote.post_and_wait(make_fetch_add(pair.remote.memory.get_word(), mw_range, 1));
        CHECK_EQ(mw_range.load(), 6);
        expect_access_denied(pair.remote, mw_range.with_key(pair.region.rkey));
    });
}

TEST(memory_windows, mw_bounds_are_enforced) {
    skip_on_soft_roce("Soft-RoCE checks only the region's bounds");
    for (const std::size_t offset : {99UL, 5001UL}) {
        for_each_mw_type([=](WindowPair& pair) {
            const Span mw_range = pair.window.bind(pair.local.qp, pair.region.subspan(100, 5000));
            expect_access_denied(pair.remote,
                                 pair.region.subspan(offset, 100).with_key(mw_range.rkey));
        });
    }
    WindowPair pair(IBV_MW_TYPE_2);
    const Span mw_range = pair.window.bind(pair.local.qp, pair.region.subspan(100, 5000),
                                           remote_access | IBV_ACCESS_ZERO_BASED);
    expect_access_denied(pair.remote, mw_range.subspan(4999, 2));
}

TEST(memory_windows, mw_access_flags_are_enforced) {
    using RequestFactory = WorkRequest (*)(Span, Span);
    const RequestFactory make_increment = [](Span result, Span word) {
        return make_fetch_add(result, word, 1);
    };
    const struct {
        unsigned access_flag;
        RequestFactory make;
    } cases[] = {{IBV_ACCESS_REMOTE_WRITE, make_rdma_write},
                 {IBV_ACCESS_REMOTE_READ, make_rdma_read},
                 {IBV_ACCESS_REMOTE_ATOMIC, make_increment}};
    for (const auto& denied : cases) {
        for_each_mw_type([&](WindowPair& pair) {
            const Span remote_mr =
                pair.local.register_memory(pair.region, all_access | IBV_ACCESS_MW_BIND);
            const Span mw_range =
                pair.window.bind(pair.local.qp, remote_mr, remote_access & ~denied.access_flag);
            pair.remote.expect_failure(denied.make(pair.remote.memory.get_word(), mw_range),
                                       IBV_WC_REM_ACCESS_ERR);
            pair.local.destroy(pair.window.raw);
        });
    }
}

TEST(memory_windows, unbound_mw_grants_no_access) {
    for_each_mw_type([](WindowPair& pair) {
        expect_access_denied(pair.remote, pair.region.get_word().with_key(pair.window.key));
    });
}

TEST(memory_windows, mw_rkey_is_not_valid_lkey) {
    skip_on_soft_roce("Soft-RoCE gives other statuses for an invalid local SGE");
    for_each_mw_type([](WindowPair& pair) {
        const Span mw_range = pair.window.bind(pair.local.qp, pair.region);
        pair.local.qp.post_and_wait(
            make_rdma_write(mw_range.with_key(mw_range.rkey), pair.remote.memory),
            IBV_WC_LOC_PROT_ERR);
    });
    for_each_mw_type([](WindowPair& pair) {
        const Span mw_range = pair.window.bind(pair.local.qp, pair.region);
        pair.local.qp.post_recv(mw_range.with_key(mw_range.rkey));
        pair.remote.expect_failure(make_send(pair.remote.memory.get_word()), IBV_WC_REM_OP_ERR);
    });
}

TEST(memory_windows, overlapping_mws_are_independent) {
    for_each_mw_type([](WindowPair& pair) {
        Window other = pair.local.create_window(pair.window.raw->type);
        const Span first = pair.window.bind(pair.local.qp, pair.region.first(2 * kib));
        const Span second = other.bind(pair.local.qp, pair.region.subspan(kib, 2 * kib));
        expect_access_allowed(pair.remote, first);
        pair.local.destroy(pair.window.raw);
        expect_access_allowed(pair.remote, second);
    });
}

TEST(memory_windows, mw_uses_iova_of_its_mr) {
    for_each_mw_type([](WindowPair& pair) {
        Span moved = pair.region;
        moved.address = 0x10'0000;
        moved.mr = pair.local.adopt<ibv_dereg_mr>(CHECK_OK(ibv_reg_mr_iova2(
            pair.local.pd, moved.bytes, moved.size, moved.address, bindable_access)));
        expect_access_allowed(pair.remote,
                              pair.window.bind(pair.local.qp, moved.subspan(5000, 100)));
        pair.local.destroy(pair.window.raw);
    });
}

TEST(memory_windows, type_2_mw_supports_zero_based_addresses) {
    WindowPair pair(IBV_MW_TYPE_2);
    const Span mw_range = pair.window.bind(pair.local.qp, pair.region.subspan(5000, 9000),
                                           remote_access | IBV_ACCESS_ZERO_BASED);
    expect_access_allowed(pair.remote, mw_range.subspan(16, 8984));
    pair.region.expect_pattern_only_in(mw_range.subspan(16, 8984), 1);
}

TEST(memory_windows, type_1_rebind_changes_range_and_rkey) {
    WindowPair pair(IBV_MW_TYPE_1);
    const Span before = pair.window.bind(pair.local.qp, pair.region.first(kib));
    expect_access_allowed(pair.remote, before);
    const Span after = pair.window.bind(pair.local.qp, pair.region.first(2 * kib));
    expect_access_allowed(pair.remote, after);
    expect_access_denied(pair.remote, before);
}

TEST(memory_windows, type_1_mw_is_valid_on_every_qp_of_pd) {
    WindowPair pair(IBV_MW_TYPE_1);
    const Span mw_range = pair.window.bind(pair.local.qp, pair.region);
    pair.local.destroy(pair.local.qp.raw);
    reconnect(pair);
    expect_access_allowed(pair.remote, mw_range);
    pair.local.pd = pair.local.create_pd();
    reconnect(pair);
    expect_access_denied(pair.remote, mw_range);
}

TEST(memory_windows, type_2_mw_is_valid_only_on_binding_qp) {
    WindowPair pair(IBV_MW_TYPE_2);
    const Span mw_range = pair.window.bind(pair.local.qp, pair.region);
    expect_access_allowed(pair.remote, mw_range);
    reconnect(pair);
    expect_access_denied(pair.remote, mw_range);
}

TEST(memory_windows, type_2_mw_is_invalid_on_replacement_qp) {
    skip_on_soft_roce("Soft-RoCE cannot destroy a queue pair while a window is bound to it");
    WindowPair pair(IBV_MW_TYPE_2);
    const Span mw_range = pair.window.bind(pair.local.qp, pair.region);
    pair.local.destroy(pair.local.qp.raw);
    reconnect(pair);
    expect_access_denied(pair.remote, mw_range);
}

TEST(memory_windows, type_2_mw_is_invalid_on_qp_with_reused_number) {
    skip_unless_pinbell("cycles through all of pinbell's QP numbers");
    WindowPair pair(IBV_MW_TYPE_2);
    Endpoint& local = pair.local;
    const Span mw_range = pair.window.bind(local.qp, pair.region);
    const std::uint32_t number = local.qp.address.qp_number;
    do {
        local.destroy(local.qp.raw);
        local.qp = local.create_qp(local.cq, {.queue_depth = 1});
    } while (local.qp.address.qp_number != number);
    pair.remote.set_state(IBV_QPS_RESET);
    connect(local, pair.remote);
    expect_access_denied(pair.remote, mw_range);
}

TEST(memory_windows, mw_is_usable_on_uc_qp) {
    for (const ibv_mw_type type : window_types) {
        WindowPair pair(type, uc_config);
        const Span mw_range = pair.window.bind(pair.local.qp, pair.region.first(100));
        pair.remote.fill_pattern(pair.remote.memory, 0);
        pair.remote.post_and_wait(make_rdma_write(pair.remote.memory.first(100), mw_range));
        mw_range.wait_for_last_byte();
        mw_range.expect_pattern(0);
    }
}

TEST(memory_windows, bind_executes_in_sq_order) {
    skip_on_soft_roce("Soft-RoCE fails a bind behind a send that it must retry");
    for_each_mw_type([](WindowPair& pair) {
        pair.local.qp.post(make_send(pair.local.memory.get_word()).set_wr_id(1));
        const Span mw_range = pair.window.post_bind(pair.local.qp, pair.region);
        pair.local.qp.post(make_send(pair.local.memory.get_word()).set_wr_id(2));
        pair.local.cq.expect_no_completion();
        for (int i = 0; i < 2; ++i) pair.remote.post_recv(pair.remote.memory);
        for (int i = 0; i < 2; ++i) pair.remote.expect_completion();
        expect_access_allowed(pair.remote, mw_range);
        for (const std::uint64_t id : {1, 0, 2}) pair.local.cq.expect_completion(id);
    });
}

TEST(memory_windows, deferred_bind_fails_if_mw_or_mr_is_destroyed) {
    skip_unless_pinbell("an adapter may run a bind ahead of a send that waits");
    for (const bool destroys_window : {true, false}) {
        for_each_mw_type([=](WindowPair& pair) {
            const void* window = pair.window.raw;
            pair.local.qp.post(make_send(pair.local.memory.get_word()).set_wr_id(1));
            pair.window.post_bind(pair.local.qp, pair.region);
            pair.local.destroy(destroys_window ? window : pair.region.mr);
            pair.remote.post_recv(pair.remote.memory);
            pair.local.cq.expect_completion(1);
            pair.local.cq.expect_completion(0, IBV_WC_MW_BIND_ERR);
        });
    }
}

TEST(memory_windows, bind_past_mr_end_fails) {
    for_each_mw_type([](WindowPair& pair) {
        expect_bind_error(pair, pair.region.subspan(1, pair.region.size));
    });
}

TEST(memory_windows, bind_requires_mw_bind_access) {
    for_each_mw_type([](WindowPair& pair) { expect_bind_error(pair, pair.local.memory); });
}

TEST(memory_windows, bind_for_remote_write_requires_local_write) {
    for_each_mw_type([](WindowPair& pair) {
        const Span read_only = pair.local.register_memory(pair.region, IBV_ACCESS_MW_BIND);
        pair.window.bind(pair.local.qp, read_only, IBV_ACCESS_REMOTE_READ);
        pair.window.unbind(pair.local.qp);
        expect_bind_error(pair, read_only, IBV_ACCESS_REMOTE_WRITE);
    });
}

TEST(memory_windows, bind_through_qp_of_other_pd_fails) {
    WindowPair pair(IBV_MW_TYPE_2);
    pair.local.pd = pair.local.create_pd();
    reconnect(pair);
    expect_bind_error(pair, pair.region);
}

TEST(memory_windows, type_2_mw_cannot_be_bound_twice) {
    WindowPair pair(IBV_MW_TYPE_2);
    pair.window.bind(pair.local.qp, pair.region);
    expect_bind_error(pair, pair.region);
}

TEST(memory_windows, dereg_mr_returns_ebusy_while_mw_is_bound) {
    skip_on_soft_roce("Soft-RoCE gives another error");
    for_each_mw_type([](WindowPair& pair) {
        const Span mw_range = pair.window.bind(pair.local.qp, pair.region);
        CHECK_EQ(pair.local.try_destroy(pair.region.mr), EBUSY);
        expect_access_allowed(pair.remote, mw_range);
        pair.window.unbind(pair.local.qp);
        pair.local.destroy(pair.region.mr);
    });
}

TEST(memory_windows, type_1_rebind_releases_previous_mr) {
    WindowPair pair(IBV_MW_TYPE_1);
    const Span first = pair.local.allocate(kib, bindable_access);
    pair.window.bind(pair.local.qp, first);
    const Span mw_range = pair.window.bind(pair.local.qp, pair.region);
    pair.local.destroy(first.mr);
    expect_access_allowed(pair.remote, mw_range);
}

}  // namespace
}  // namespace sanity
