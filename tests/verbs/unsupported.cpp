// Unsupported features are rejected and not advertised. No call may reach libibverbs, which would
// dereference private pointers that pinbell's objects lack.
#include "verbs/fixture/endpoint.h"

namespace sanity {
namespace {

// IBV_WR_ATOMIC_WRITE and IBV_QP_EX_WITH_ATOMIC_WRITE, which rdma-core 39 does not declare.
constexpr auto atomic_write_opcode = static_cast<ibv_wr_opcode>(15);
constexpr std::uint64_t with_atomic_write_flag = 1 << 12;

// Accepts EOPNOTSUPP as the return value or in errno, since verbs differ.
#define CHECK_UNSUPPORTED(call) expect_unsupported((errno = 0, call), #call)

void expect_unsupported(int result, const char* call, SourceLocation location = SourceLocation()) {
    if (result == EOPNOTSUPP || (result < 0 && errno == EOPNOTSUPP)) return;
    harness::fail_test(location, "%s returned %d with errno %d; expected EOPNOTSUPP", call, result,
                       errno);
}

void expect_unsupported(const void* result, const char* call,
                        SourceLocation location = SourceLocation()) {
    expect_unsupported(result == nullptr ? -1 : 0, call, location);
}

EndpointConfig require_pinbell_config() {
    skip_unless_pinbell("other devices support other features");
    return {};
}

TEST(unsupported, features_are_not_advertised) {
    const ibv_device_attr_ex limits = Endpoint(require_pinbell_config()).query_device_ex();
    CHECK_EQ(limits.orig_attr.device_cap_flags &
                 (IBV_DEVICE_XRC | IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_MANAGED_FLOW_STEERING |
                  IBV_DEVICE_RAW_IP_CSUM),
             0);
    CHECK(limits.odp_caps.general_caps == 0 && limits.raw_packet_caps == 0);
    CHECK(limits.max_wq_type_rq == 0 && limits.rss_caps.supported_qpts == 0);
    CHECK(limits.tm_caps.max_num_tags == 0 && limits.tso_caps.max_tso == 0);
    CHECK(limits.cq_mod_caps.max_cq_count == 0 && limits.packet_pacing_caps.supported_qpts == 0);
}

TEST(unsupported, raw_packet_and_xrc_qp_types_are_rejected) {
    const Endpoint local(require_pinbell_config());
    for (const ibv_qp_type type : {IBV_QPT_RAW_PACKET, IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV}) {
        ibv_qp_init_attr attributes = make_qp_init_attr(local.cq, local.cq);
        attributes.qp_type = type;
        CHECK_UNSUPPORTED(ibv_create_qp(local.pd, &attributes));
    }
}

TEST(unsupported, tso_driver_and_atomic_write_opcodes_are_rejected) {
    auto [remote, local] = EndpointPair(require_pinbell_config());
    for (const ibv_wr_opcode opcode : {IBV_WR_TSO, IBV_WR_DRIVER1, atomic_write_opcode}) {
        const int result = local.qp.try_post(WorkRequest(opcode, {}));
        CHECK(result == EOPNOTSUPP || result == EINVAL);
    }
    expect_traffic_succeeds(local, remote);
}

TEST(unsupported, tm_and_xrc_srqs_and_work_queues_are_rejected) {
    const Endpoint local(require_pinbell_config());
    for (const ibv_srq_type type : {IBV_SRQT_TM, IBV_SRQT_XRC}) {
        ibv_srq_init_attr_ex shared{.attr = {.max_wr = 1, .max_sge = 1},
                                    .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
                                    .srq_type = type,
                                    .pd = local.pd};
        CHECK_UNSUPPORTED(ibv_create_srq_ex(local.context, &shared));
    }
    ibv_wq_init_attr work{.max_wr = 1, .max_sge = 1, .pd = local.pd, .cq = local.cq.raw};
    CHECK_UNSUPPORTED(ibv_create_wq(local.context, &work));
    ibv_rwq_ind_table_init_attr table{};
    CHECK_UNSUPPORTED(ibv_create_rwq_ind_table(local.context, &table));
}

TEST(unsupported, ethernet_address_resolution_fails) {
    const Endpoint local(require_pinbell_config());
    ibv_ah_attr route = make_ah_attr(local.qp.address, Addressing::both);
    std::uint8_t mac[ETHERNET_LL_SIZE];
    std::uint16_t vlan = 0;
    CHECK_NE(ibv_resolve_eth_l2_from_gid(local.context, &route, mac, &vlan), 0);
}

TEST(unsupported, null_and_on_demand_mrs_are_rejected) {
    auto [remote, local] = EndpointPair(require_pinbell_config());
    ibv_sge range = local.memory.to_sge();
    CHECK_UNSUPPORTED(ibv_alloc_null_mr(local.pd));

    CHECK_UNSUPPORTED(ibv_reg_mr(local.pd, local.memory.bytes, 64, IBV_ACCESS_ON_DEMAND));
    CHECK_UNSUPPORTED(ibv_advise_mr(local.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &range, 1));
    expect_traffic_succeeds(local, remote);
}

TEST(unsupported, cq_moderation_and_extra_wc_fields_are_rejected) {
    const Endpoint local(require_pinbell_config());
    ibv_modify_cq_attr moderation{.attr_mask = IBV_CQ_ATTR_MODERATE};
    CHECK_UNSUPPORTED(ibv_modify_cq(local.cq.raw, &moderation));
    for (const std::uint64_t field :
         {IBV_WC_EX_WITH_CVLAN, IBV_WC_EX_WITH_FLOW_TAG, IBV_WC_EX_WITH_TM_INFO}) {
        ibv_cq_init_attr_ex extended{.cqe = 4, .wc_flags = field};
        CHECK_UNSUPPORTED(ibv_create_cq_ex(local.context, &extended));
    }
}

TEST(unsupported, atomic_write_ece_rate_limit_and_flows_are_rejected) {
    const Endpoint local(require_pinbell_config());
    ibv_qp_init_attr_ex extended =
        make_qp_init_attr_ex(make_qp_init_attr(local.cq, local.cq), local.pd);
    extended.send_ops_flags |= with_atomic_write_flag;
    ibv_ece options{};
    ibv_qp_rate_limit_attr rate{};
    ibv_flow_attr flow{.size = sizeof flow, .port = device_port_num};
    CHECK_UNSUPPORTED(ibv_create_qp_ex(local.context, &extended));
    CHECK_UNSUPPORTED(ibv_query_ece(local.qp.raw, &options));
    CHECK_UNSUPPORTED(ibv_set_ece(local.qp.raw, &options));
    CHECK_UNSUPPORTED(ibv_modify_qp_rate_limit(local.qp.raw, &rate));
    CHECK_UNSUPPORTED(ibv_create_flow(local.qp.raw, &flow));
}

TEST(unsupported, xrc_domains_counters_and_flow_actions_are_rejected) {
    const Endpoint local(require_pinbell_config());
    ibv_xrcd_init_attr shared{.fd = -1};
    ibv_qp_open_attr opened{};
    ibv_counters_init_attr counters{};
    ibv_flow_action_esp_attr action{};
    CHECK_UNSUPPORTED(ibv_open_xrcd(local.context, &shared));
    CHECK_UNSUPPORTED(ibv_open_qp(local.context, &opened));
    CHECK_UNSUPPORTED(ibv_create_counters(local.context, &counters));
    CHECK_UNSUPPORTED(ibv_create_flow_action_esp(local.context, &action));
}

TEST(unsupported, importing_objects_is_rejected) {
    auto [remote, local] = EndpointPair(require_pinbell_config());
    CHECK_UNSUPPORTED(ibv_import_pd(local.context, local.pd->handle));
    CHECK_UNSUPPORTED(ibv_import_mr(local.pd, local.memory.mr->handle));
    CHECK_UNSUPPORTED(ibv_import_dm(local.context, 0));
    CHECK_EQ(ibv_import_device(local.context->cmd_fd), nullptr);
    ibv_unimport_mr(local.memory.mr);
    ibv_unimport_pd(local.pd);
    expect_traffic_succeeds(local, remote);
}

TEST(unsupported, queries_without_error_return_give_valid_values) {
    const Endpoint local(require_pinbell_config());
    CHECK_LE(-1, ibv_get_device_index(local.context->device));
    CHECK_LE(0, ibv_query_qp_data_in_order(local.qp.raw, IBV_WR_RDMA_WRITE, 0));
}

}  // namespace
}  // namespace sanity
