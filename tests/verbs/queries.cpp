// Device, port, GID and P_Key queries.
#include <cstring>

#include "verbs/fixture/endpoint.h"

namespace sanity {
namespace {

ibv_gid query_gid(const Device& device) {
    ibv_gid gid{};
    CHECK_EQ(ibv_query_gid(device.context, device_port_num, settings.gid_index, &gid), 0);
    return gid;
}

TEST(queries, pinbell0_is_first_in_null_terminated_device_list) {
    skip_unless_pinbell("checks pinbell0's index in the device list");
    int count = 0;
    ibv_device** list = CHECK_OK(ibv_get_device_list(&count));
    CHECK(count > 0 && list[count] == nullptr);
    CHECK_EQ(std::strcmp(ibv_get_device_name(list[0]), "pinbell0"), 0);
    ibv_free_device_list(list);
    ibv_free_device_list(CHECK_OK(ibv_get_device_list(nullptr)));
}

TEST(queries, device_is_channel_adapter_with_usable_limits) {
    const Device device;
    const ibv_device_attr limits = device.query_device();
    CHECK_EQ(device.context->device->node_type, IBV_NODE_CA);
    CHECK_EQ(device.context->device->transport_type, IBV_TRANSPORT_IB);
    CHECK_NE(limits.node_guid, 0);
    CHECK_EQ(ibv_get_device_guid(device.context->device), limits.node_guid);
    CHECK_LE(1, device.context->num_comp_vectors);
    CHECK_LE(1, limits.phys_port_cnt);
    CHECK_LE(16, limits.max_sge);
    CHECK_LE(16, limits.max_qp_rd_atom);
    CHECK_LE(16, limits.max_qp_init_rd_atom);
    CHECK(limits.max_qp > 0 && limits.max_cq > 0 && limits.max_mr > 0 && limits.max_pd > 0);
    CHECK_NE(limits.atomic_cap, IBV_ATOMIC_NONE);
}

TEST(queries, supported_features_are_advertised) {
    skip_unless_pinbell("other devices support other features");
    const ibv_device_attr_ex extended = Device().query_device_ex();
    const ibv_device_attr& limits = extended.orig_attr;
    constexpr unsigned expected_flags = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
                                        IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_RC_RNR_NAK_GEN;
    CHECK_EQ(limits.device_cap_flags & (expected_flags | IBV_DEVICE_MEM_WINDOW_TYPE_2A),
             expected_flags);
    CHECK_EQ(static_cast<unsigned>(extended.device_cap_flags_ex), limits.device_cap_flags);
    CHECK(limits.max_srq > 0 && limits.max_ah > 0 && limits.max_mw > 0 && extended.max_dm_size > 0);
    CHECK(limits.max_mcast_grp > 0 && limits.max_mcast_qp_attach > 0);
    CHECK_LE(limits.max_mcast_qp_attach, limits.max_total_mcast_qp_attach);
}

TEST(queries, vendor_id_matches_no_real_vendor) {
    skip_unless_pinbell("other devices have their own vendor");
    const ibv_device_attr limits = Device().query_device();
    CHECK_NE(limits.vendor_part_id, 0);
    for (const int real_vendor_id :
         {0, 0x02c9, 0x15b3, 0x8086, 0x1425, 0x14e4, 0x1077, 0x19e5, 0x1d0f}) {
        CHECK_NE(limits.vendor_id, real_vendor_id);
    }
}

TEST(queries, query_device_ex_matches_query_device_and_respects_size) {
    const Device device;
    ibv_device_attr_ex extended = device.query_device_ex();
    CHECK_EQ(extended.orig_attr.node_guid, device.query_device().node_guid);
    CHECK_EQ(extended.orig_attr.max_qp_wr, device.query_device().max_qp_wr);

    const std::size_t old_struct_bytes = offsetof(ibv_device_attr_ex, completion_timestamp_mask);
    const Span bytes = make_span(&extended, sizeof extended);
    bytes.fill_poison();
    verbs_context* table = CHECK_OK(verbs_get_ctx(device.context));
    CHECK_EQ(table->query_device_ex(device.context, nullptr, &extended, old_struct_bytes), 0);
    bytes.last(bytes.size - old_struct_bytes).expect_poison();
}

TEST(queries, port_is_active_with_valid_attributes) {
    const ibv_port_attr attributes = Device().query_port();
    const auto is_one_bit = [](unsigned code) { return __builtin_popcount(code) == 1; };
    CHECK_EQ(attributes.state, IBV_PORT_ACTIVE);
    CHECK_EQ(attributes.phys_state, 5);  // link up
    CHECK_EQ(attributes.max_mtu, IBV_MTU_4096);
    CHECK(is_one_bit(attributes.active_width) && attributes.active_width <= 16);
    CHECK(is_one_bit(attributes.active_speed));
    CHECK(attributes.gid_tbl_len > 0 && attributes.pkey_tbl_len > 0);
    CHECK_LE(8 * mib, attributes.max_msg_sz);
}

TEST(queries, port_is_infiniband_with_unicast_lid) {
    skip_unless_pinbell("other devices may be Ethernet");
    const ibv_port_attr attributes = Device().query_port();
    CHECK_EQ(attributes.link_layer, IBV_LINK_LAYER_INFINIBAND);
    CHECK_EQ(attributes.active_mtu, IBV_MTU_4096);
    CHECK(attributes.lid != 0 && attributes.lid < 0xc000);
}

TEST(queries, compat_query_port_writes_only_compat_struct) {
    const Device device;
    ibv_port_attr attributes{};
    const Span bytes = make_span(&attributes, sizeof attributes);
    bytes.fill_poison();
    CHECK_EQ((ibv_query_port)(device.context, device_port_num,
                              reinterpret_cast<_compat_ibv_port_attr*>(&attributes)),
             0);
    CHECK_EQ(attributes.state, IBV_PORT_ACTIVE);
    bytes.last(bytes.size - offsetof(ibv_port_attr, port_cap_flags2)).expect_poison();
}

TEST(queries, gid_is_valid_and_pkey_is_default) {
    const Device device;
    CHECK_NE(query_gid(device).global.interface_id, 0);
    __be16 key = 0;
    CHECK_EQ(ibv_query_pkey(device.context, device_port_num, 0, &key), 0);
    CHECK_EQ(key, 0xffff);
    CHECK_EQ(ibv_get_pkey_index(device.context, device_port_num, key), 0);
}

TEST(queries, gid_table_matches_query_gid) {
    const Device device;
    ibv_gid_entry entries[64] = {};
    CHECK_EQ(ibv_query_gid_ex(device.context, device_port_num, settings.gid_index, entries, 0), 0);
    CHECK(is_same_gid(entries[0].gid, query_gid(device)) && entries[0].port_num == device_port_num);
    CHECK_LT(settings.gid_index, ibv_query_gid_table(device.context, entries, 64, 0));
    CHECK(is_same_gid(entries[settings.gid_index].gid, query_gid(device)));
}

TEST(queries, gid_type_matches_link_layer) {
    const Device device;
    ibv_gid_entry entry{};
    CHECK_EQ(ibv_query_gid_ex(device.context, device_port_num, settings.gid_index, &entry, 0), 0);
    const bool infiniband = device.query_port().link_layer == IBV_LINK_LAYER_INFINIBAND;
    CHECK_EQ(entry.gid_index, settings.gid_index);
    CHECK_EQ(entry.gid_type == IBV_GID_TYPE_IB, infiniband);
    CHECK_EQ(entry.ndev_ifindex == 0, infiniband);
}

TEST(queries, gid_queries_reject_invalid_arguments) {
    const Device device;
    ibv_gid_entry entries[64] = {};
    const int table_length = device.query_port().gid_tbl_len;
    CHECK_EQ(ibv_query_gid_ex(device.context, device_port_num, table_length, entries, 0), EINVAL);
    CHECK_EQ(ibv_query_gid_ex(device.context, 9, 0, entries, 0), EINVAL);
    CHECK_EQ(ibv_query_gid_ex(device.context, device_port_num, 0, entries, 1), EINVAL);
    CHECK_LT(ibv_query_gid_table(device.context, entries, 0, 0), 0);
    CHECK_LT(ibv_query_gid_table(device.context, entries, 64, 1), 0);
}

TEST(queries, invalid_port_or_index_is_rejected) {
    const Device device;
    ibv_port_attr attributes = device.query_port();
    ibv_gid gid{};
    __be16 key = 0;
    CHECK_NE(ibv_query_gid(device.context, device_port_num, attributes.gid_tbl_len, &gid), 0);
    CHECK_NE(ibv_query_gid(device.context, 9, 0, &gid), 0);
    CHECK_NE(ibv_query_pkey(device.context, device_port_num, attributes.pkey_tbl_len, &key), 0);
    CHECK_NE(ibv_query_pkey(device.context, device_port_num, -1, &key), 0);
    CHECK_NE(ibv_query_port(device.context, 9, &attributes), 0);
}

TEST(queries, processes_share_lid_and_gid_but_not_qp_number) {
    auto [remote, local] = EndpointPair();
    CHECK_EQ(remote.qp.address.lid, local.qp.address.lid);
    CHECK(is_same_gid(remote.qp.address.gid, local.qp.address.gid));
    CHECK_NE(remote.qp.address.qp_number, local.qp.address.qp_number);
    CHECK(local.qp.raw->qp_num > 1 && local.qp.raw->qp_num < 0xff'ffff);
}

}  // namespace
}  // namespace sanity
