// Calls that pinbell0 does not support. libibverbs' versions would dereference private pointers
// that pinbell's objects lack.
#include "preload/dispatch.hpp"

EXPORT int ibv_resolve_eth_l2_from_gid(ibv_context* context, ibv_ah_attr* attributes,
                                       uint8_t mac[ETHERNET_LL_SIZE], uint16_t* vlan) {
    return ONLY_REAL(-EOPNOTSUPP, ibv_resolve_eth_l2_from_gid, context, attributes, mac, vlan);
}

EXPORT int ibv_query_qp_data_in_order(ibv_qp* qp, ibv_wr_opcode opcode, uint32_t flags) {
    return ONLY_REAL(0, ibv_query_qp_data_in_order, qp, opcode, flags);
}

EXPORT int ibv_query_ece(ibv_qp* qp, ibv_ece* ece) {
    return ONLY_REAL(EOPNOTSUPP, ibv_query_ece, qp, ece);
}

EXPORT int ibv_set_ece(ibv_qp* qp, ibv_ece* ece) {
    return ONLY_REAL(EOPNOTSUPP, ibv_set_ece, qp, ece);
}

EXPORT ibv_context* ibv_import_device(int descriptor) {
    return pinbell_private_verbs.is_command_descriptor(descriptor)
               ? fail_with_errno(EOPNOTSUPP, nullptr)
               : REAL_OR(nullptr, ibv_import_device, descriptor);
}

EXPORT ibv_pd* ibv_import_pd(ibv_context* context, uint32_t handle) {
    return ONLY_REAL(nullptr, ibv_import_pd, context, handle);
}

EXPORT ibv_mr* ibv_import_mr(ibv_pd* pd, uint32_t handle) {
    return ONLY_REAL(nullptr, ibv_import_mr, pd, handle);
}

EXPORT ibv_dm* ibv_import_dm(ibv_context* context, uint32_t handle) {
    return ONLY_REAL(nullptr, ibv_import_dm, context, handle);
}

EXPORT void ibv_unimport_pd(ibv_pd* pd) {
    if (!is_pinbell_object(pd)) REAL(ibv_unimport_pd)(pd);
}

EXPORT void ibv_unimport_mr(ibv_mr* mr) {
    if (!is_pinbell_object(mr)) REAL(ibv_unimport_mr)(mr);
}

EXPORT void ibv_unimport_dm(ibv_dm* dm) {
    if (!is_pinbell_object(dm)) REAL(ibv_unimport_dm)(dm);
}
