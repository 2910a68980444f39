// The negotiated connection parameters, and the QP attributes derived from them.
#pragma once

#include <infiniband/verbs.h>

namespace pinbell::cm {

class Id;

/// The path record's value. The default local ACK timeout is one greater.
constexpr uint8_t packet_life_time = 16;

/// From this side's point of view.
struct NegotiatedParams {
    uint32_t remote_qp_number;
    uint32_t send_psn;
    uint32_t receive_psn;
    uint8_t responder_resources;
    uint8_t initiator_depth;
    uint8_t retry_count;
    uint8_t rnr_retry_count;
    bool allows_remote_reads;
};

/// rdma_init_qp_attr(): fills in the transition to `attributes.qp_state`, and returns its mask.
int fill_qp_attributes(const Id& id, ibv_qp_attr& attributes);

/// Moves a new QP to INIT, or to RTS for UD, which needs no peer.
void prepare_qp(const Id& id, ibv_qp& qp);
/// Moves the id's QP, if it has one, to RTS.
void connect_qp(const Id& id);
/// Moves the id's QP, if it has one, to the error state.
void set_qp_error_state(const Id& id);

}  // namespace pinbell::cm
