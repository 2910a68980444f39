// Creation, references and destruction of verbs objects.
#include <csignal>

#include "verbs/fixture/endpoint.h"

namespace sanity {
namespace {

TEST(objects, public_fields_are_initialized) {
    const Endpoint local({.has_channel = true});
    const ibv_mr& region = *local.memory.mr;
    const ibv_qp& qp = *local.qp.raw;
    CHECK(local.pd->context == local.context && local.cq.raw->channel->context == local.context);
    CHECK(region.context == local.context && region.pd == local.pd);
    CHECK(region.addr == local.memory.bytes && region.length == local.memory.size);
    CHECK(region.lkey != 0 && region.rkey != 0);
    CHECK(local.cq.raw->context == local.context && local.cq.raw->cq_context == &local);
    CHECK(qp.context == local.context && qp.pd == local.pd && qp.qp_type == IBV_QPT_RC);
    CHECK(qp.send_cq == local.cq.raw && qp.recv_cq == local.cq.raw && qp.srq == nullptr);
}

// Returns 0 or the errno.
int try_create_qp(const Endpoint& local, ibv_qp_cap requested) {
    ibv_qp_init_attr attributes = make_qp_init_attr(local.cq, local.cq);
    attributes.cap = requested;
    attributes.qp_context = &attributes;
    ibv_qp* qp = ibv_create_qp(local.pd, &attributes);
    if (qp == nullptr) return errno;
    CHECK_EQ(qp->qp_context, &attributes);
    CHECK_LE(requested.max_send_wr, attributes.cap.max_send_wr);
    CHECK_LE(requested.max_recv_sge, attributes.cap.max_recv_sge);
    CHECK_LE(requested.max_inline_data, attributes.cap.max_inline_data);
    return ibv_destroy_qp(qp);
}

TEST(objects, create_qp_enforces_reported_limits) {
    const Endpoint local;
    const auto depth = static_cast<std::uint32_t>(local.query_device().max_qp_wr);
    const auto sges = static_cast<std::uint32_t>(local.query_device().max_sge);
    CHECK_EQ(try_create_qp(local, {1, 1, sges, sges, 256}), 0);
    CHECK_EQ(try_create_qp(local, {1, 0, 1, 0, 0}), 0);
    CHECK_EQ(try_create_qp(local, {depth + 1, 1, 1, 1, 0}), EINVAL);
    CHECK_EQ(try_create_qp(local, {1, depth + 1, 1, 1, 0}), EINVAL);
    CHECK_EQ(try_create_qp(local, {1, 1, sges + 1, 1, 0}), EINVAL);
    CHECK_EQ(try_create_qp(local, {1, 1, 1, sges + 1, 0}), EINVAL);
    CHECK_EQ(try_create_qp(local, {1, 1, 1, 1, 64 * 1024}), EINVAL);
}

TEST(objects, create_qp_requires_cqs) {
    skip_on_soft_roce("libibverbs dereferences the null pointer");
    const Endpoint local;
    ibv_qp_init_attr attributes = make_qp_init_attr(local.cq, {});
    CHECK_EQ(ibv_create_qp(local.pd, &attributes), nullptr);
}

TEST(objects, create_cq_enforces_reported_limits) {
    const Device device;
    ibv_context* context = device.context;
    CHECK_FAILS(ibv_create_cq(context, 0, nullptr, nullptr, 0), EINVAL);
    CHECK_FAILS(ibv_create_cq(context, -1, nullptr, nullptr, 0), EINVAL);
    CHECK_FAILS(ibv_create_cq(context, device.query_device().max_cqe + 1, nullptr, nullptr, 0),
                EINVAL);
    CHECK_FAILS(ibv_create_cq(context, 1, nullptr, nullptr, context->num_comp_vectors), EINVAL);
}

TEST(objects, destroy_returns_ebusy_and_object_stays_usable) {
    auto [remote, local] = EndpointPair({.has_channel = true});
    CHECK_EQ(local.try_destroy(local.pd), EBUSY);
    CHECK_EQ(local.try_destroy(local.cq.raw), EBUSY);
    CHECK_EQ(local.try_destroy(local.cq.raw->channel), EBUSY);
    expect_traffic_succeeds(local, remote);
}

TEST(objects, mr_or_qp_alone_references_pd) {
    for (const bool region_first : {true, false}) {
        Endpoint local;
        const void* dependents[] = {local.qp.raw, local.memory.mr};
        local.destroy(dependents[region_first ? 1 : 0]);
        CHECK_EQ(local.try_destroy(local.pd), EBUSY);
        local.destroy(dependents[region_first ? 0 : 1]);
        local.destroy(local.pd);
    }
}

TEST(objects, destroy_rejects_corrupted_handle) {
    Endpoint local;
    const auto corrupt_and_destroy = [&](auto* object) {
        object->handle ^= 0x5a5a;
        CHECK_EQ(local.try_destroy(object), ENOENT);
        object->handle ^= 0x5a5a;
        local.destroy(object);
    };
    corrupt_and_destroy(local.qp.raw);
    corrupt_and_destroy(local.cq.raw);
    corrupt_and_destroy(local.memory.mr);
    corrupt_and_destroy(local.pd);
}

TEST(objects, verbs_reject_corrupted_handle) {
    const Endpoint local;
    local.pd->handle ^= 0x5a5a;
    local.qp.raw->handle ^= 0x5a5a;
    CHECK_EQ(ibv_reg_mr(local.pd, local.memory.bytes, 64, 0), nullptr);
    CHECK_NE(try_create_qp(local, {1, 1, 1, 1, 0}), 0);
    CHECK_NE(local.qp.try_modify(local.qp.make_transition(IBV_QPS_INIT)), 0);
    local.pd->handle ^= 0x5a5a;
    local.qp.raw->handle ^= 0x5a5a;
}

TEST(objects, objects_of_different_contexts_cannot_be_combined) {
    skip_unless_pinbell(
        "the kernel resolves handles per context, so a foreign handle can be valid");
    const Endpoint one({.has_channel = true});
    const Endpoint other;
    ibv_qp_init_attr attributes = make_qp_init_attr(one.cq, one.cq);
    CHECK_EQ(ibv_create_qp(other.pd, &attributes), nullptr);
    CHECK_EQ(ibv_create_cq(other.context, 1, nullptr, one.cq.raw->channel, 0), nullptr);
}

TEST(objects, closing_one_context_does_not_affect_another) {
    auto [remote, local] = EndpointPair();
    CHECK_EQ(ibv_close_device(open_device()), 0);
    expect_traffic_succeeds(local, remote);
}

TEST(objects, close_device_destroys_remaining_objects) {
    skip_on_soft_roce("Soft-RoCE's queues stay mapped, which keeps the context alive");
    auto [remote, local] = EndpointPair({.timeout = 10, .retry_count = 2});
    remote.start_task([](Endpoint& endpoint) {
        CHECK_EQ(ibv_close_device(endpoint.context), 0);
        raise(SIGSTOP);
    });
    remote.process.wait_for_stop();
    local.qp.post_and_wait(make_rdma_write(local.memory.get_word(), remote.memory),
                           IBV_WC_RETRY_EXC_ERR);
    remote.process.kill();
}

}  // namespace
}  // namespace sanity
