// Calls out of order, and invalid arguments.
#include <dlfcn.h>

#include "cm/fixture.h"

namespace cm {
namespace {

TEST(misuse, calls_on_unbound_id_return_einval) {
    skip_unless_pinbell("librdmacm crashes");
    rdma_cm_id* id = Channel().create_id();
    ibv_qp_init_attr qp = make_qp_init_attr();
    ibv_srq_init_attr srq{};
    ibv_qp_attr transition{.qp_state = IBV_QPS_INIT};
    rdma_conn_param conn_param{};
    rdma_cm_id* other = nullptr;
    int mask = 0;
    CHECK_FAILS(rdma_resolve_route(id, timeout_ms), EINVAL);
    CHECK_FAILS(rdma_create_qp(id, nullptr, &qp), EINVAL);
    CHECK_FAILS(rdma_create_srq(id, nullptr, &srq), EINVAL);
    CHECK_FAILS(rdma_init_qp_attr(id, &transition, &mask), EINVAL);
    CHECK_FAILS(rdma_connect(id, &conn_param), EINVAL);
    CHECK_FAILS(rdma_accept(id, &conn_param), EINVAL);
    CHECK_FAILS(rdma_reject(id, nullptr, 0), EINVAL);
    CHECK_FAILS(rdma_establish(id), EINVAL);
    CHECK_FAILS(rdma_notify(id, IBV_EVENT_COMM_EST), EINVAL);
    CHECK_FAILS(rdma_disconnect(id), EINVAL);
    CHECK_FAILS(rdma_get_request(id, &other), EINVAL);
    CHECK_FAILS(rdma_join_multicast(id, Address("239.1.1.1").get_sockaddr(), nullptr), EINVAL);
    CHECK_OK(rdma_bind_addr(id, Address().get_sockaddr()));
}

TEST(misuse, null_arguments_return_einval) {
    skip_unless_pinbell("librdmacm crashes");
    const Channel channel;
    rdma_cm_id* id = channel.create_id();
    rdma_cm_event* event = nullptr;
    CHECK_FAILS(rdma_create_id(channel.handle, nullptr, nullptr, RDMA_PS_TCP), EINVAL);
    CHECK_FAILS(rdma_create_ep(&id, nullptr, nullptr, nullptr), EINVAL);
    CHECK_FAILS(rdma_get_cm_event(channel.handle, nullptr), EINVAL);
    CHECK_FAILS(rdma_get_cm_event(nullptr, &event), EINVAL);
    CHECK_FAILS(rdma_ack_cm_event(nullptr), EINVAL);
    CHECK_FAILS(rdma_destroy_id(nullptr), EINVAL);
    CHECK_FAILS(rdma_bind_addr(id, nullptr), EINVAL);
    CHECK_FAILS(rdma_resolve_addr(id, nullptr, nullptr, timeout_ms), EINVAL);
    CHECK_FAILS(rdma_set_local_ece(id, nullptr), EINVAL);
    channel.resolve_route(id, Address(host, 9));
    CHECK_FAILS(rdma_create_qp(id, nullptr, nullptr), EINVAL);
    CHECK_FAILS(rdma_connect(id, nullptr), EINVAL);
}

TEST(misuse, repeated_steps_return_einval) {
    const Pair pair = Pair().connect();
    ibv_qp_init_attr attributes = make_qp_init_attr();
    CHECK_FAILS(rdma_bind_addr(pair.listener, Address().get_sockaddr()), EINVAL);
    CHECK_FAILS(rdma_resolve_addr(pair.client, nullptr, Address().get_sockaddr(), timeout_ms),
                EINVAL);
    CHECK_FAILS(rdma_listen(pair.client, 0), EINVAL);
    CHECK_FAILS(rdma_create_qp(pair.client, nullptr, &attributes), EINVAL);
    CHECK_FAILS(rdma_connect(pair.client, nullptr), EINVAL);
    CHECK_FAILS(rdma_accept(pair.server, nullptr), EINVAL);
    CHECK_FAILS(rdma_establish(pair.client), EINVAL);
    expect_traffic(pair.client, pair.server);
}

TEST(misuse, invalid_values_are_rejected) {
    const Channel channel;
    rdma_cm_id* id = nullptr;
    CHECK_FAILS(rdma_create_id(channel.handle, &id, nullptr, rdma_port_space(7)), EINVAL);
    id = channel.create_id();
    sockaddr local{.sa_family = AF_UNIX};
    CHECK_FAILS(rdma_bind_addr(id, &local), EINVAL);
    CHECK_FAILS(rdma_resolve_addr(id, &local, Address(host, 9).get_sockaddr(), timeout_ms), EINVAL);
    CHECK_FAILS(set_option(id, 99, 1), ENOSYS);
    CHECK_FAILS(set_option(id, RDMA_OPTION_ID_TOS, 1), EINVAL);
    create_qp(channel.resolve_route(id, Address(host, 9)));
    rdma_conn_param excessive{.responder_resources = 254};
    CHECK_FAILS(rdma_connect(id, &excessive), EINVAL);
}

TEST(misuse, failed_create_qp_leaves_no_resources) {
    rdma_cm_id* id = Channel().create_bound_id(Address());
    ibv_qp_init_attr attributes = make_qp_init_attr();
    attributes.cap.max_send_sge = 1 << 20;
    CHECK_FAILS(rdma_create_qp(id, nullptr, &attributes), EINVAL);
    CHECK(!id->qp && !id->send_cq && !id->recv_cq && !id->recv_cq_channel);
    create_qp(id);
}

TEST(unsupported, asynchronous_name_resolution_returns_eopnotsupp) {
    skip_unless_pinbell("a real device may support it");
    const auto find_symbol = [](const char* name) {
        return CHECK_OK(dlvsym(RTLD_DEFAULT, name, "RDMACM_1.4"));
    };
    using Resolve = int (*)(rdma_cm_id*, const char*, const char*, const rdma_addrinfo*);
    using Query = int (*)(rdma_cm_id*, rdma_addrinfo**);
    rdma_cm_id* id = Channel().create_id();
    rdma_addrinfo* result = nullptr;
    CHECK_FAILS(
        reinterpret_cast<Resolve>(find_symbol("rdma_resolve_addrinfo"))(id, host, "9", nullptr),
        EOPNOTSUPP);
    CHECK_FAILS(reinterpret_cast<Query>(find_symbol("rdma_query_addrinfo"))(id, &result),
                EOPNOTSUPP);
}

}  // namespace
}  // namespace cm
