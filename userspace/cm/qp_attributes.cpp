#include "cm/qp_attributes.hpp"

#include "cm/id.hpp"
#include "cm/process.hpp"

namespace pinbell::cm {
namespace {

/// The attributes that only a reliable connection has.
constexpr int rc_only_mask = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER | IBV_QP_TIMEOUT |
                             IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

int fill_init_attributes(const Id& id, ibv_qp_attr& attributes) {
    constexpr int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    attributes.port_num = id.port_num;
    if (id.is_datagram()) {
        attributes.qkey = RDMA_UDP_QKEY;
        return mask | IBV_QP_QKEY;
    }
    if (const auto& params = id.connection.get_negotiated_params()) {
        attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
        if (params->allows_remote_reads)
            attributes.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    }
    return mask | IBV_QP_ACCESS_FLAGS;
}

int fill_rtr_attributes(const NegotiatedParams& params, ibv_qp_attr& attributes) {
    const Adapter& adapter = Process::get_current().get_adapter();
    attributes.ah_attr = adapter.get_ah_attr();
    attributes.path_mtu = adapter.mtu;
    attributes.dest_qp_num = params.remote_qp_number;
    attributes.rq_psn = params.receive_psn;
    attributes.max_dest_rd_atomic = params.responder_resources;
    return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

int fill_rts_attributes(const NegotiatedParams& params, const Options& options,
                        ibv_qp_attr& attributes) {
    attributes.sq_psn = params.send_psn;
    attributes.timeout = options.ack_timeout.value_or(packet_life_time + 1);
    attributes.retry_cnt = params.retry_count;
    attributes.rnr_retry = params.rnr_retry_count;
    attributes.max_rd_atomic = params.initiator_depth;
    return IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
           IBV_QP_MAX_QP_RD_ATOMIC;
}

void transition_qp(const Id& id, ibv_qp& qp, ibv_qp_state state) {
    ibv_qp_attr attributes{.qp_state = state};
    int mask = fill_qp_attributes(id, attributes);
    if (qp.qp_type == IBV_QPT_UC) mask &= ~rc_only_mask;
    check_verb(device_calls.modify_qp(&qp, &attributes, mask), "modify the queue pair");
}

}  // namespace

int fill_qp_attributes(const Id& id, ibv_qp_attr& attributes) {
    id.check_has_device();
    const ibv_qp_state state = attributes.qp_state;
    attributes = {.qp_state = state};
    if (state == IBV_QPS_INIT) return fill_init_attributes(id, attributes);
    if (state != IBV_QPS_RTR && state != IBV_QPS_RTS)
        os::throw_error(EINVAL, "qp_state is {}; expected INIT, RTR or RTS",
                        static_cast<int>(state));
    if (id.is_datagram()) return IBV_QP_STATE | (state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0);
    const auto& params = id.connection.get_negotiated_params();
    if (!params) os::throw_error(EINVAL, "RTR and RTS need the peer's request or response");
    return state == IBV_QPS_RTR ? fill_rtr_attributes(*params, attributes)
                                : fill_rts_attributes(*params, id.options, attributes);
}

void prepare_qp(const Id& id, ibv_qp& qp) {
    transition_qp(id, qp, IBV_QPS_INIT);
    if (!id.is_datagram()) return;
    transition_qp(id, qp, IBV_QPS_RTR);
    transition_qp(id, qp, IBV_QPS_RTS);
}

void connect_qp(const Id& id) {
    if (!id.qp) return;
    for (const auto state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS})
        transition_qp(id, *id.qp, state);
}

void set_qp_error_state(const Id& id) {
    ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
    if (id.qp) device_calls.modify_qp(id.qp, &attributes, IBV_QP_STATE);
}

}  // namespace pinbell::cm
