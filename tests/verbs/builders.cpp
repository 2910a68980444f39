// Posting with the ibv_wr_* calls, which EndpointConfig::uses_builders selects for all of a QP's
// WRs.
#include "verbs/fixture/builders.h"

#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

constexpr EndpointConfig builder_config{.inline_bytes = 128, .uses_builders = true};

WorkRequest make_increment(const Endpoint& local, const RemoteEndpoint& remote) {
    return make_fetch_add(local.memory.get_word(), remote.memory, 1);
}

// Expects no executed or pending WR: a new fetch-and-add completes first, with the initial value.
void expect_nothing_posted(const Endpoint& local, const RemoteEndpoint& remote) {
    local.qp.post_and_wait(make_increment(local, remote).set_wr_id(99));
    CHECK_EQ(local.memory.load(), poison_word);
}

TEST(builders, send_write_and_read_succeed) {
    auto [remote, local] = EndpointPair(builder_config);
    CHECK_EQ(&ibv_qp_to_qp_ex(local.qp.raw)->qp_base, local.qp.raw);
    expect_traffic_succeeds(local, remote);
}

TEST(builders, send_with_and_without_imm_succeeds_on_every_qp_type) {
    for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}) {
        auto [remote, local] = EndpointPair({.type = type, .uses_builders = true});
        CHECK_EQ(expect_delivery(local, remote).wc_flags & IBV_WC_WITH_IMM, 0);
        remote.post_recv(remote.memory);
        local.qp.post_and_wait(make_send(local.memory.get_word())
                                   .set_immediate(7)
                                   .set_destination(local.create_destination(remote.qp.address)));
        CHECK_EQ(remote.expect_completion().imm_data, 7);
    }
}

TEST(builders, write_with_imm_succeeds) {
    for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC}) {
        auto [remote, local] = EndpointPair({.type = type, .uses_builders = true});
        local.memory.fill_pattern(0);
        remote.post_recv({});
        local.qp.post_and_wait(make_rdma_write(local.memory, remote.memory).set_immediate(7));
        const ibv_wc received = remote.expect_completion();
        CHECK(received.opcode == IBV_WC_RECV_RDMA_WITH_IMM && received.imm_data == 7);
        remote.expect_pattern(remote.memory, 0);
    }
}

TEST(builders, fetch_add_and_compare_swap_succeed) {
    auto [remote, local] = EndpointPair(builder_config);
    const Span result = local.memory.get_word();
    remote.store(remote.memory, 5);
    CHECK_EQ(local.qp.post_and_wait(make_fetch_add(result, remote.memory, 2)).opcode,
             IBV_WC_FETCH_ADD);
    CHECK_EQ(result.load(), 5);
    CHECK_EQ(local.qp.post_and_wait(make_compare_swap(result, remote.memory, 7, 9)).opcode,
             IBV_WC_COMP_SWAP);
    CHECK(result.load() == 7 && remote.load(remote.memory) == 9);
}

TEST(builders, bind_and_invalidate_mw_succeed) {
    auto [remote, local] = EndpointPair(builder_config);
    const Span region = local.allocate(kib, bindable_access);
    Window window = local.create_window(IBV_MW_TYPE_2);
    remote.post_and_wait(make_rdma_write(remote.memory.get_word(), window.bind(local.qp, region)));
    window.unbind(local.qp);
    const Span mw_range = window.bind(local.qp, region);
    local.qp.post_recv(local.memory);
    remote.post_and_wait(make_send(remote.memory.get_word()).set_invalidate_rkey(mw_range.rkey));
    CHECK_EQ(local.cq.expect_completion().invalidated_rkey, mw_range.rkey);
    remote.expect_failure(make_rdma_write(remote.memory.get_word(), mw_range),
                          IBV_WC_REM_ACCESS_ERR);
}

TEST(builders, sge_lists_gather_and_scatter) {
    skip_on_soft_roce("Soft-RoCE takes the first entry's length for each");
    auto [remote, local] = EndpointPair(builder_config);
    const Span local_buffer = local.memory;
    local_buffer.first(3000).fill_pattern(0);
    local.qp.post_and_wait(make_rdma_write(local_buffer.first(5), remote.memory)
                               .add_sge(local_buffer.subspan(5, 2995)));
    local.qp.post_and_wait(make_rdma_read(local_buffer.last(1000), remote.memory)
                               .add_sge(local_buffer.subspan(4000, 2000)));
    local_buffer.last(1000).expect_pattern(0);
    local_buffer.subspan(4000, 2000).expect_pattern(1000);
}

TEST(builders, inline_data_is_copied_when_set) {
    skip_on_soft_roce("Soft-RoCE gives an inline list the length 0");
    auto [remote, local] = EndpointPair(builder_config);
    std::uint8_t stack[128];
    const Span source = make_span(stack, sizeof stack);
    ibv_qp_ex* batch = ibv_qp_to_qp_ex(local.qp.raw);
    ibv_wr_start(batch);
    source.fill_pattern(1);
    build_wr(batch, make_send(source).add_flag(IBV_SEND_INLINE).set_unsignaled());
    source.fill_pattern(2);
    build_wr(batch, make_rdma_write(source.first(28), remote.memory.last(128))
                        .add_sge(source.last(100))
                        .add_flag(IBV_SEND_INLINE));
    source.fill_poison();
    CHECK_EQ(ibv_wr_complete(batch), 0);
    remote.post_recv(remote.memory.first(128));
    local.cq.expect_completion();
    remote.expect_completion();
    remote.expect_pattern(remote.memory.first(128), 1);
    remote.expect_pattern(remote.memory.last(128), 2);
}

TEST(builders, each_wr_of_batch_has_own_id_flags_and_destination) {
    RemoteEndpoint second(ud_config);
    auto [remote, local] = EndpointPair({.type = IBV_QPT_UD, .uses_builders = true});
    second.connect({});
    for (RemoteEndpoint* target : {&remote, &second, &remote}) target->post_recv(target->memory);
    const Destination to_first = local.create_destination(remote.qp.address);
    const Destination to_second = local.create_destination(second.qp.address);
    const Span local_buffer = local.memory;
    CHECK_EQ(
        try_post_batch(local.qp,
                       {make_send(local_buffer.first(1)).set_destination(to_first).set_wr_id(1),
                        make_send(local_buffer.first(2))
                            .set_destination(to_second)
                            .set_wr_id(2)
                            .set_unsignaled(),
                        make_send(local_buffer.first(3)).set_destination(to_first).set_wr_id(3)}),
        0);
    local.cq.expect_completion(1);
    local.cq.expect_completion(3);
    CHECK_EQ(remote.expect_completion().byte_len, grh_size + 1);
    CHECK_EQ(second.expect_completion().byte_len, grh_size + 2);
    CHECK_EQ(remote.expect_completion().byte_len, grh_size + 3);
}

TEST(builders, batches_are_ordered_with_ibv_post_send) {
    auto [remote, local] = EndpointPair(builder_config);
    Qp plain = local.qp;
    plain.config.uses_builders = false;
    local.qp.post(make_send(local.memory.get_word(1)).set_wr_id(0));
    for (std::uint64_t id = 1; id < 5; ++id) {
        (id % 2 == 0 ? local.qp : plain).post(make_increment(local, remote).set_wr_id(id));
    }
    remote.post_recv(remote.memory.get_word(1));
    for (std::uint64_t id = 0; id < 5; ++id) local.cq.expect_completion(id);
}

TEST(builders, aborted_or_empty_batch_executes_nothing) {
    auto [remote, local] = EndpointPair(builder_config);
    ibv_qp_ex* batch = ibv_qp_to_qp_ex(local.qp.raw);
    for (int round = 0; round < 100; ++round) {
        ibv_wr_start(batch);
        for (int i = 0; i < 3; ++i) build_wr(batch, make_increment(local, remote));
        ibv_wr_abort(batch);
    }
    CHECK_EQ(try_post_batch(local.qp, {}), 0);
    expect_nothing_posted(local, remote);
}

TEST(builders, batch_with_invalid_wr_posts_nothing) {
    auto [remote, local] = EndpointPair(builder_config);
    const ibv_qp_cap caps = local.qp.query(IBV_QP_CAP).cap;
    WorkRequest too_many_sges(IBV_WR_RDMA_WRITE, remote.memory);
    for (std::uint32_t i = 0; i <= caps.max_send_sge; ++i)
        too_many_sges.add_sge(local.memory.get_word());
    const WorkRequest oversized_inline =
        make_send(local.memory.first(caps.max_inline_data + 1)).add_flag(IBV_SEND_INLINE);
    for (const WorkRequest& bad : {too_many_sges, oversized_inline}) {
        CHECK_NE(try_post_batch(
                     local.qp, {make_increment(local, remote), bad, make_increment(local, remote)}),
                 0);
    }
    expect_nothing_posted(local, remote);
}

TEST(builders, batch_that_overflows_sq_posts_nothing) {
    auto [remote, local] = EndpointPair({.queue_depth = 4, .uses_builders = true});
    const std::uint32_t depth = local.qp.query(IBV_QP_CAP).cap.max_send_wr;
    local.qp.post(make_send(local.memory.get_word(1)));
    ibv_qp_ex* batch = ibv_qp_to_qp_ex(local.qp.raw);
    ibv_wr_start(batch);
    for (std::uint32_t i = 0; i < depth; ++i) build_wr(batch, make_increment(local, remote));
    CHECK_NE(ibv_wr_complete(batch), 0);
    remote.post_recv(remote.memory.get_word(1));
    local.cq.expect_completion();
    expect_nothing_posted(local, remote);
}

TEST(builders, failed_wr_flushes_rest_of_batch) {
    auto [remote, local] = EndpointPair(builder_config);
    const WorkRequest denied =
        make_rdma_write(local.memory.get_word(), remote.memory.with_key(0)).set_wr_id(1);
    CHECK_EQ(try_post_batch(local.qp, {make_increment(local, remote), denied,
                                       make_increment(local, remote).set_wr_id(2)}),
             0);
    local.cq.expect_completion(0);
    local.cq.expect_completion(1, IBV_WC_REM_ACCESS_ERR);
    local.cq.expect_completion(2, IBV_WC_WR_FLUSH_ERR);
    CHECK_EQ(remote.load(remote.memory), poison_word + 1);
}

TEST(builders, batches_of_concurrent_threads_do_not_interleave) {
    constexpr std::uint64_t round_count = 100;
    constexpr std::uint32_t total = 2 * parallel_thread_count * round_count;
    EndpointPair pair({.cq_depth = total, .queue_depth = total, .uses_builders = true});
    run_in_parallel([&](std::uint64_t thread) {
        WorkRequest request =
            make_rdma_write(pair.local.memory.get_word(), pair.remote.memory).set_wr_id(thread);
        for (std::uint64_t i = 0; i < round_count; ++i) {
            CHECK_EQ(try_post_batch(pair.local.qp, {request, request}), 0);
        }
    });
    for (std::uint32_t i = 0; i < total / 2; ++i)
        pair.local.cq.expect_completion(pair.local.cq.wait_for_completion().wr_id);
}

TEST(builders, stream_survives_sq_wraparound) {
    auto [remote, local] = EndpointPair({.queue_depth = 9, .uses_builders = true});
    const MessageStream stream{.message_count = 300, .max_bytes = 20 * kib};
    MessageSink sink(local, local.qp, 9, stream.max_bytes);
    stream.start(remote, {});
    sink.receive_messages(stream.message_count);
    CHECK_EQ(remote.finish_task<ibv_wc_status>(), IBV_WC_SUCCESS);
}

TEST(builders, create_qp_rejects_unsupported_send_ops_flags) {
    const Endpoint local;
    const auto try_create_qp = [&](const EndpointConfig& config, std::uint64_t send_ops_flags) {
        ibv_qp_init_attr_ex attributes =
            make_qp_init_attr_ex(make_qp_init_attr(local.cq, local.cq, config), local.pd);
        attributes.send_ops_flags |= send_ops_flags;
        return ibv_create_qp_ex(local.context, &attributes);
    };
    CHECK_FAILS(try_create_qp(uc_config, IBV_QP_EX_WITH_RDMA_READ), EOPNOTSUPP);
    CHECK_FAILS(try_create_qp(uc_config, IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD), EOPNOTSUPP);
    CHECK_FAILS(try_create_qp(ud_config, IBV_QP_EX_WITH_RDMA_WRITE), EOPNOTSUPP);
    CHECK_FAILS(try_create_qp({}, IBV_QP_EX_WITH_TSO), EOPNOTSUPP);
    CHECK_FAILS(try_create_qp({}, 1ULL << 40U), EOPNOTSUPP);
    CHECK_EQ(ibv_qp_to_qp_ex(local.qp.raw), nullptr);
}

}  // namespace
}  // namespace sanity
