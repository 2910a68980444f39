#include "verbs/queries.hpp"

#include "os/mapping.hpp"
#include "verbs/limits.hpp"

namespace pinbell::verbs {

ibv_device_attr_ex make_device_attr(const Address& address) {
    ibv_device_attr_ex extended{};
    ibv_device_attr& device = extended.orig_attr;
    std::string_view(PINBELL_VERSION).copy(device.fw_ver, sizeof device.fw_ver - 1);
    device.node_guid = device.sys_image_guid = address.get_guid();
    device.max_mr_size = UINT64_MAX;
    device.page_size_cap = ~(os::get_page_bytes() - 1);
    device.vendor_id = 0x027062;  // a locally administered OUI, which no vendor has
    device.vendor_part_id = 0x7062;
    device.hw_ver = link::wire_version;
    device.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID |
                              IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_MEM_WINDOW |
                              IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS;
    device.max_qp = device.max_srq = link::endpoint_count;
    device.max_qp_wr = device.max_srq_wr = max_queue_depth;
    device.max_sge = device.max_sge_rd = device.max_srq_sge = max_sge;
    device.max_cq = max_cq_count;
    device.max_pd = max_pd_count;
    device.max_ah = max_ah_count;
    device.max_cqe = max_cq_depth;
    device.max_mr = device.max_mw = link::key_count - 1;
    device.max_qp_rd_atom = device.max_qp_init_rd_atom = max_reads_in_flight;
    device.max_res_rd_atom = device.max_qp * device.max_qp_rd_atom;
    device.atomic_cap = IBV_ATOMIC_GLOB;
    device.max_pkeys = 1;
    device.max_mcast_qp_attach = device.max_qp;
    device.max_mcast_grp = max_groups_per_qp;
    device.max_total_mcast_qp_attach = device.max_mcast_qp_attach * device.max_mcast_grp;
    extended.max_dm_size = max_device_memory_bytes;
    extended.completion_timestamp_mask = UINT64_MAX;
    extended.hca_core_clock = 1'000'000;  // in kHz: timestamps count nanoseconds
    extended.phys_port_cnt_ex = device.phys_port_cnt = 1;
    extended.device_cap_flags_ex = device.device_cap_flags;
    return extended;
}

ibv_port_attr make_port_attr(Device& device, uint32_t port) {
    constexpr uint8_t width_4x = 2;
    constexpr uint8_t speed_hdr = 64;
    constexpr uint8_t link_up = 5;
    constexpr uint8_t link_polling = 2;
    check_table_entry(port, 0);
    const Address& address = device.get_address();
    const bool is_down = device.get_injector() && device.get_injector()->is_port_down();
    return {.state = is_down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
            .max_mtu = IBV_MTU_4096,
            .active_mtu = IBV_MTU_4096,
            .gid_tbl_len = 1,
            .max_msg_sz = max_message_bytes,
            .pkey_tbl_len = 1,
            .lid = address.get_lid(),
            .sm_lid = address.get_lid(),
            .max_vl_num = 1,
            .active_width = width_4x,
            .active_speed = speed_hdr,
            .phys_state = is_down ? link_polling : link_up,
            .link_layer = IBV_LINK_LAYER_INFINIBAND};
}

ibv_gid_entry make_gid_entry(const Address& address, uint32_t port, uint32_t index) {
    check_table_entry(port, index);
    return {.gid = address.get_gid(),
            .gid_index = index,
            .port_num = port,
            .gid_type = IBV_GID_TYPE_IB};
}

void check_table_entry(uint32_t port, uint32_t index) {
    if (port != port_number) os::throw_error(EINVAL, "port_num is {}; expected 1", port);
    if (index != 0)
        os::throw_error(EINVAL, "index is {}; expected 0, since pinbell0 has one GID and one P_Key",
                        index);
}

}  // namespace pinbell::verbs
