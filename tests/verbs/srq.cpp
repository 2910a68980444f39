// SRQ limits, events and references.
#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

constexpr EndpointConfig srq_config{.srq_depth = 16};

// Returns 0 or the errno.
int try_create_srq(const Device& device, std::uint32_t depth, std::uint32_t sges) {
    ibv_srq_init_attr attributes{.attr = {.max_wr = depth, .max_sge = sges}};
    ibv_srq* srq = ibv_create_srq(device.pd, &attributes);
    if (srq == nullptr) return errno;
    CHECK(depth <= attributes.attr.max_wr && sges <= attributes.attr.max_sge);
    return ibv_destroy_srq(srq);
}

void send_words(RemoteEndpoint& remote, int count) {
    for (int i = 0; i < count; ++i) remote.post_and_wait(make_send(remote.memory.get_word()));
}

TEST(srq, public_fields_are_initialized) {
    const Endpoint local(srq_config);
    const ibv_srq& srq = *local.srq.raw;
    CHECK(srq.context == local.context && srq.pd == local.pd && srq.srq_context == &local);
    CHECK_EQ(local.qp.raw->srq, &srq);
    const ibv_srq_attr attributes = local.srq.query();
    CHECK(attributes.max_wr >= srq_config.srq_depth && attributes.max_sge >= srq_config.max_sge);
    CHECK_EQ(attributes.srq_limit, 0);
}

TEST(srq, create_srq_enforces_reported_limits) {
    const Device device;
    const auto depth = static_cast<std::uint32_t>(device.query_device().max_srq_wr);
    const auto sges = static_cast<std::uint32_t>(device.query_device().max_srq_sge);
    CHECK_EQ(try_create_srq(device, depth, 1), 0);
    CHECK_EQ(try_create_srq(device, 1, sges), 0);
    CHECK_EQ(try_create_srq(device, depth + 1, 1), EINVAL);
    CHECK_EQ(try_create_srq(device, 1, sges + 1), EINVAL);
    CHECK_EQ(try_create_srq(device, 0, 1), EINVAL);
}

TEST(srq, create_srq_ex_supports_basic_type) {
    RemoteEndpoint remote;
    Endpoint local;
    ibv_srq_init_attr_ex attributes{.attr = {.max_wr = 4, .max_sge = 1},
                                    .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
                                    .srq_type = IBV_SRQT_BASIC,
                                    .pd = local.pd};
    local.srq = {
        local.adopt<ibv_destroy_srq>(CHECK_OK(ibv_create_srq_ex(local.context, &attributes)))};
    local.qp = connect_srq_sender(local, remote);
    expect_traffic_succeeds(local, remote);
}

TEST(srq, srq_is_referenced_by_qps_and_references_pd) {
    Endpoint local(srq_config);
    CHECK_EQ(local.try_destroy(local.srq.raw), EBUSY);
    local.destroy(local.qp.raw);
    local.destroy(local.memory.mr);
    CHECK_EQ(local.try_destroy(local.pd), EBUSY);
    local.destroy(local.srq.raw);
    local.destroy(local.pd);
}

TEST(srq, post_recv_is_rejected_on_qp_with_srq) {
    skip_on_soft_roce("Soft-RoCE does not set bad_wr for this");
    auto [remote, local] = EndpointPair(srq_config);
    CHECK_EQ(local.qp.try_post_recv({local.memory}), EINVAL);
    expect_traffic_succeeds(local, remote);
}

TEST(srq, post_srq_recv_enforces_max_sge_and_max_wr) {
    auto [remote, local] = EndpointPair({.max_sge = 1, .srq_depth = 7});
    const Span word = local.memory.get_word();
    if (local.srq.query().max_sge == 1) CHECK_EQ(local.srq.try_post_recv({word, word}), EINVAL);
    for (std::uint32_t i = 0; i < local.srq.query().max_wr; ++i) local.srq.post_recv(word);
    CHECK_EQ(local.srq.try_post_recv({word}), ENOMEM);
    send_words(remote, 1);
    local.cq.expect_completion();
    local.srq.post_recv(word);
}

TEST(srq, srq_limit_raises_one_event_when_crossed) {
    auto [remote, local] = EndpointPair(srq_config);
    for (int i = 0; i < 8; ++i) local.srq.post_recv(local.memory);
    local.srq.set_limit(5);
    CHECK_EQ(local.srq.query().srq_limit, 5);
    send_words(remote, 3);
    local.expect_no_event();
    send_words(remote, 1);
    local.expect_event(IBV_EVENT_SRQ_LIMIT_REACHED, local.srq.raw);
    CHECK_EQ(local.srq.query().srq_limit, 0);
    send_words(remote, 1);
    local.expect_no_event();
    local.srq.set_limit(3);
    send_words(remote, 1);
    local.expect_event(IBV_EVENT_SRQ_LIMIT_REACHED, local.srq.raw);
}

TEST(srq, srq_limit_event_wakes_target_to_refill) {
    constexpr int batch = 4;
    for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}) {
        auto [remote, local] = EndpointPair({.type = type, .srq_depth = batch});
        const WorkRequest send = make_send(remote.memory.get_word())
                                     .set_destination(remote.create_destination(local.qp.address));
        for (int round = 0; round < 5; ++round) {
            for (int i = 0; i < batch; ++i) local.srq.post_recv(local.memory);
            local.srq.set_limit(1);
            for (int i = 0; i < batch; ++i) remote.post_and_wait(send);
            local.expect_event(IBV_EVENT_SRQ_LIMIT_REACHED, local.srq.raw);
            for (int i = 0; i < batch; ++i) local.cq.expect_completion();
        }
    }
}

TEST(srq, srq_limit_above_max_wr_is_rejected) {
    const Endpoint local(srq_config);
    CHECK_EQ(local.srq.try_modify({.srq_limit = 1000}, IBV_SRQ_LIMIT), EINVAL);
    CHECK_EQ(local.srq.query().srq_limit, 0);
}

TEST(srq, resize_succeeds_only_if_advertised) {
    const Endpoint local(srq_config);
    const bool is_supported = (local.query_device().device_cap_flags & IBV_DEVICE_SRQ_RESIZE) != 0;
    CHECK_EQ(local.srq.try_modify({.max_wr = 1000}, IBV_SRQ_MAX_WR) == 0, is_supported);
    CHECK_EQ(local.srq.query().max_wr >= 1000, is_supported);
}

void require_last_wqe_event() {
    if (is_linux_older_than(6, 12))
        skip_on_soft_roce("Soft-RoCE in Linux 6.1 does not raise this event");
}

TEST(srq, modify_to_err_raises_last_wqe_reached) {
    require_last_wqe_event();
    auto [remote, local] = EndpointPair(srq_config);
    local.srq.post_recv(local.memory, 1);
    send_words(remote, 1);
    local.qp.set_state(IBV_QPS_ERR);
    local.expect_event(IBV_EVENT_QP_LAST_WQE_REACHED, local.qp.raw);
    local.cq.expect_completion(1);
}

TEST(srq, qp_failure_raises_last_wqe_reached) {
    require_last_wqe_event();
    auto [remote, local] = EndpointPair(srq_config);
    local.qp.post_and_wait(make_rdma_write(local.memory, remote.memory.with_key(0)),
                           IBV_WC_REM_ACCESS_ERR);
    local.expect_event(IBV_EVENT_QP_LAST_WQE_REACHED, local.qp.raw);
}

TEST(srq, wqes_survive_qp_error_reset_and_destruction) {
    RemoteEndpoint survivor;
    auto [remote, local] = EndpointPair(srq_config);
    connect_srq_sender(local, survivor);
    for (std::uint64_t id = 0; id < 3; ++id) local.srq.post_recv(local.memory, id);
    const auto expect_next = [&, &cq = local.cq](std::uint64_t id) {
        send_words(survivor, 1);
        cq.expect_completion(id);
    };
    local.qp.set_state(IBV_QPS_ERR);
    expect_next(0);
    local.qp.set_state(IBV_QPS_RESET);
    expect_next(1);
    local.destroy(local.qp.raw);
    expect_next(2);
}

TEST(srq, destroy_qp_frees_slots_of_unpolled_cqes) {
    auto [remote, local] = EndpointPair({.srq_depth = 4}, EndpointConfig());
    const std::uint32_t depth = local.srq.query().max_wr;
    for (std::uint32_t i = 0; i < depth; ++i) local.srq.post_recv(local.memory);
    send_words(remote, static_cast<int>(depth));
    local.destroy(local.qp.raw);
    for (std::uint32_t i = 0; i < depth; ++i) local.srq.post_recv(local.memory);
}

TEST(srq, lkeys_are_checked_against_srq_pd) {
    skip_on_soft_roce("Soft-RoCE checks them against the queue pair's");
    RemoteEndpoint remote;
    Endpoint local(srq_config);
    local.pd = local.create_pd();
    const Span qp_pd_buffer = local.allocate(kib);
    local.qp = connect_srq_sender(local, remote);
    for (const std::size_t size : {8UL, 30 * kib}) expect_delivery(remote, local, size);
    local.srq.post_recv(qp_pd_buffer);
    remote.expect_failure(make_send(remote.memory.get_word()), IBV_WC_REM_OP_ERR);
    CHECK_NE(local.cq.wait_for_completion().status, IBV_WC_SUCCESS);
    qp_pd_buffer.expect_poison();
}

}  // namespace
}  // namespace sanity
