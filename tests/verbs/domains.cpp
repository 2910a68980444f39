// Parent domains and thread domains.
#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

ibv_td* create_thread_domain(Device& device) {
    skip_on_soft_roce("Soft-RoCE has no thread or parent domains");
    ibv_td_init_attr attributes{};
    return device.adopt<ibv_dealloc_td>(CHECK_OK(ibv_alloc_td(device.context, &attributes)));
}

ibv_pd* create_parent_domain(Device& device, ibv_td* thread) {
    ibv_parent_domain_init_attr attributes{.pd = device.pd, .td = thread};
    return device.adopt<ibv_dealloc_pd>(
        CHECK_OK(ibv_alloc_parent_domain(device.context, &attributes)));
}

// Gives `local` a single-threaded CQ and QP, connected to `remote`.
void connect_in_thread_domain(Endpoint& local, RemoteEndpoint& remote) {
    local.pd = create_parent_domain(local, create_thread_domain(local));
    ibv_cq_init_attr_ex attributes{
        .cqe = 256,
        .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD,
        .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
        .parent_domain = local.pd};
    ibv_cq_ex* queue = CHECK_OK(ibv_create_cq_ex(local.context, &attributes));
    local.cq = {local.adopt<ibv_destroy_cq>(ibv_cq_ex_to_cq(queue))};
    local.qp = connect_srq_sender(local, remote);
}

TEST(domains, parent_domain_shares_mrs_with_its_pd) {
    RemoteEndpoint other;
    auto [remote, local] = EndpointPair();
    create_thread_domain(local);
    local.pd = create_parent_domain(local, nullptr);
    const Span parent_mr = local.allocate(20 * kib);
    CHECK_EQ(parent_mr.mr->pd, local.pd);
    expect_access_allowed(remote, parent_mr);
    local.qp.post_and_wait(make_rdma_write(parent_mr, remote.memory));
    local.qp = connect_srq_sender(local, other);
    expect_traffic_succeeds(local, other);
    expect_access_denied(other, local.allocate_in_new_pd(8));
}

TEST(domains, parent_domain_supports_srq_ah_and_mw) {
    RemoteEndpoint datagrams(ud_config);
    RemoteEndpoint remote;
    Endpoint local;
    local.pd = create_parent_domain(local, create_thread_domain(local));
    local.srq = local.create_srq(4);
    local.qp = connect_srq_sender(local, datagrams);
    expect_delivery(local, datagrams);
    expect_delivery(datagrams, local);
    local.qp = connect_srq_sender(local, remote);
    const Span region = local.allocate(kib, bindable_access);
    expect_access_allowed(remote, local.create_window(IBV_MW_TYPE_2).bind(local.qp, region));
}

TEST(domains, dealloc_returns_ebusy_while_domain_is_referenced) {
    Device device;
    ibv_td* thread = create_thread_domain(device);
    ibv_pd* plain = device.pd;
    device.pd = create_parent_domain(device, thread);
    CHECK(thread->context == device.context && device.pd->context == device.context);
    const Qp qp = device.create_qp(device.create_cq(1));
    CHECK_EQ(device.try_destroy(device.pd), EBUSY);
    device.destroy(qp.raw);
    CHECK_EQ(device.try_destroy(thread), EBUSY);
    CHECK_EQ(device.try_destroy(plain), EBUSY);
    device.destroy(device.pd);
    device.destroy(plain);
    device.destroy(thread);
}

TEST(domains, parent_domain_requires_pd) {
    Device device;
    ibv_parent_domain_init_attr attributes{.td = create_thread_domain(device)};
    CHECK_FAILS(ibv_alloc_parent_domain(device.context, &attributes), EINVAL);
}

TEST(domains, deferred_send_in_thread_domain_resumes_while_thread_sleeps) {
    RemoteEndpoint remote;
    Endpoint local;
    connect_in_thread_domain(local, remote);
    local.qp.post(make_send(local.memory));
    remote.post_recv(remote.memory);
    remote.expect_completion();
    local.cq.expect_completion();
}

TEST(domains, thread_domain_passes_between_threads_without_loss) {
    RemoteEndpoint remote;
    Endpoint local;
    connect_in_thread_domain(local, remote);
    constexpr std::size_t max_bytes = 20 * kib;
    remote.start_task([](Endpoint& endpoint) {
        MessageSink(endpoint, endpoint.qp, 3, max_bytes)
            .receive_messages(parallel_thread_count * 200);
    });
    for (std::uint32_t sender_index = 0; sender_index < parallel_thread_count; ++sender_index) {
        const MessageStream stream{sender_index, 200, max_bytes};
        Thread([&] { CHECK_EQ(stream.send(local.qp, local.memory), IBV_WC_SUCCESS); }).join();
    }
    remote.finish_task();
}

}  // namespace
}  // namespace sanity
