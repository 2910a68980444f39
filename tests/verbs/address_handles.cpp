// Address handles, and the source address in a UD completion.
#include <endian.h>

#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

constexpr const char* no_infiniband_reason =
    "Ethernet devices have no LID, and always an IP header";

// Returns the receive CQE. The GRH is at the start of `local.memory`.
ibv_wc send_via_route(const ibv_ah_attr& route, RemoteEndpoint& remote, const Endpoint& local) {
    local.qp.post_recv(local.memory.first(kib));
    remote.run_task([route, local_address = local.qp.address](Endpoint& endpoint) {
        endpoint.qp.post_and_wait(
            make_send(endpoint.memory.get_word())
                .set_destination(endpoint.create_destination(local_address, route)));
    });
    return local.cq.expect_completion();
}

ibv_grh* get_grh(const Endpoint& local) {
    return reinterpret_cast<ibv_grh*>(local.memory.bytes);
}

TEST(address_handles, lid_routed_ah_reports_slid_and_sl_without_grh) {
    skip_on_soft_roce(no_infiniband_reason);
    auto [remote, local] = EndpointPair(ud_config);
    ibv_ah_attr route = make_ah_attr(local.qp.address);
    route.sl = 5;
    const ibv_wc received = send_via_route(route, remote, local);
    CHECK_EQ(received.wc_flags & IBV_WC_GRH, 0);
    CHECK_EQ(received.slid, remote.qp.address.lid);
    CHECK_EQ(received.sl, 5);
    CHECK(received.pkey_index == 0 && received.dlid_path_bits == 0);
}

TEST(address_handles, global_ah_fills_grh) {
    skip_on_soft_roce(no_infiniband_reason);
    auto [remote, local] = EndpointPair(ud_config);
    ibv_ah_attr route = make_ah_attr(local.qp.address, Addressing::both);
    route.grh.traffic_class = 0x28;
    route.grh.flow_label = 0xa'bcde;
    route.grh.hop_limit = 9;
    CHECK_NE(send_via_route(route, remote, local).wc_flags & IBV_WC_GRH, 0);
    const ibv_grh& header = *get_grh(local);
    CHECK_EQ(be32toh(header.version_tclass_flow), 0x628a'bcde);
    CHECK_EQ(header.next_hdr, 0x1b);  // an InfiniBand transport header follows
    CHECK_EQ(header.hop_limit, 9);
    CHECK_LE(8, be16toh(header.paylen));
    CHECK(is_same_gid(header.sgid, remote.qp.address.gid) &&
          is_same_gid(header.dgid, local.qp.address.gid));
}

TEST(address_handles, ah_from_wc_addresses_sender) {
    auto [remote, local] = EndpointPair(ud_config);
    for (const Addressing addressing : {Addressing::lid, Addressing::grh, Addressing::both}) {
        const ibv_ah_attr forward_route = make_ah_attr(local.qp.address, addressing);
        ibv_wc received = send_via_route(forward_route, remote, local);
        ibv_ah_attr return_route{};
        CHECK_EQ(ibv_init_ah_from_wc(local.context, device_port_num, &received, get_grh(local),
                                     &return_route),
                 0);
        CHECK(return_route.is_global == forward_route.is_global &&
              return_route.port_num == device_port_num);
        CHECK(return_route.is_global == 0 ||
              is_same_gid(return_route.grh.dgid, remote.qp.address.gid));

        ibv_ah* handle = local.adopt<ibv_destroy_ah>(
            CHECK_OK(ibv_create_ah_from_wc(local.pd, &received, get_grh(local), device_port_num)));
        remote.post_recv(remote.memory);
        local.qp.post_and_wait(
            make_send(local.memory.get_word())
                .set_destination({handle, received.src_qp, remote.qp.address.qkey}));
        CHECK_EQ(remote.expect_completion().src_qp, local.qp.address.qp_number);
    }
}

TEST(address_handles, ah_can_be_destroyed_after_send_completes) {
    auto [remote, local] = EndpointPair(ud_config);
    const Destination to = local.create_destination(remote.qp.address, Addressing::both);
    remote.post_recv(remote.memory);
    local.qp.post_and_wait(make_send(local.memory.get_word()).set_destination(to));
    local.destroy(to.ah);
    CHECK_NE(remote.expect_completion().wc_flags & IBV_WC_GRH, 0);
}

TEST(address_handles, ah_references_its_pd) {
    Endpoint local(ud_config);
    local.pd = local.create_pd();
    ibv_ah* handle = local.create_destination(local.qp.address).ah;
    CHECK(handle->context == local.context && handle->pd == local.pd);
    CHECK_EQ(local.try_destroy(local.pd), EBUSY);
    local.destroy(handle);
    local.destroy(local.pd);
}

TEST(address_handles, create_ah_rejects_invalid_port_or_sgid_index) {
    const Endpoint local(ud_config);
    ibv_ah_attr route = make_ah_attr(local.qp.address, Addressing::both);
    route.port_num = 9;
    CHECK_EQ(ibv_create_ah(local.pd, &route), nullptr);
    route.port_num = device_port_num;
    route.grh.sgid_index = 200;
    CHECK_EQ(ibv_create_ah(local.pd, &route), nullptr);
}

}  // namespace
}  // namespace sanity
