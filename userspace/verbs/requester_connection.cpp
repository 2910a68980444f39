// The requester's connection to the remote QP, which it resolves at the first WQE.
#include "os/log.hpp"
#include "verbs/requester.hpp"

namespace pinbell::verbs {

Requester::Requester(link::LocalProcess& process, uint32_t qp_number, ibv_qp_type type,
                     uint32_t domain, link::ByteCounters& counters)
    : process_(process),
      segment_(process.get_segment().get_layout()),
      qp_number_(qp_number),
      type_(type),
      domain_(domain),
      counters_(counters) {
    nak_record_.is_reliable = type == IBV_QPT_RC;
}

void Requester::connect(link::Peer* peer, uint32_t remote_qp_number, uint32_t first_psn) {
    peer_ = peer;
    remote_qp_number_ = remote_qp_number;
    first_psn_ = type_ == IBV_QPT_RC ? first_psn : link::no_psn;
    if (first_psn == link::no_psn && peer && peer->get_tx_channel())
        previous_connection_sequence_ = peer->get_tx_channel()->get_last_sequence();
}

void Requester::disconnect() {
    cancel_pending_acks();
    peer_ = nullptr;
    tx_channel_ = nullptr;
    remote_.reset();
    cached_mapping_ = {};
    last_sequence_ = previous_connection_sequence_ = srq_reservation_ = 0;
    last_queued_sequence_ = probe_sequence_ = 0;
    queuing_ = {};
    nak_record_.sequence = 0;
    is_rnr_retry_ = is_peer_unresponsive_ = false;
    posted_count_at_timeout_ = 0;
}

/// Finds the remote QP, for the first time or after it was reset and reconnected.
IssueResult Requester::resolve_remote_qp(Wqe& wqe) {
    if (const auto acquired = acquire_tx_channel(wqe); !acquired) return acquired;
    wqe.observed_epoch = tx_channel_->load_revocation_epoch();
    const auto remote =
        link::RemoteEndpoint::find_open(tx_channel_->get_segment(), remote_qp_number_, qp_number_,
                                        tx_channel_->get_link_id(), type_);
    // A WQE does not outlive the connection on which it started.
    if (remote_ && (!remote || wqe.state.done_bytes != 0)) return drop_wqe(wqe);
    if (!remote) return type_ == IBV_QPT_RC ? issue::peer_not_ready : drop_wqe(wqe);
    if (const auto checked = check_first_psn(wqe, *remote); !checked) return checked;

    process_.get_peer_table().poll_control_sockets();
    if (!tx_channel_->reset_mapping_cache()) return issue::would_block;
    if (remote->is_establishing()) {
        if (const auto sent = send_establishment_notice(*remote); !sent) return sent;
    }
    cached_mapping_ = {};
    remote_ = remote;
    remote_->sync_recv_index();
    srq_reservation_ = posted_count_at_timeout_ = 0;
    return {};
}

/// Succeeds once the peer has sent its hello and consumed the previous connection's messages.
IssueResult Requester::acquire_tx_channel(const Wqe& wqe) {
    if (peer_ && !peer_->get_tx_channel()) process_.get_peer_table().poll_control_sockets();
    if (!peer_ || peer_->is_dead()) return drop_wqe(wqe);
    tx_channel_ = peer_->get_tx_channel();
    if (!tx_channel_) return is_peer_unresponsive_ ? drop_wqe(wqe) : issue::peer_not_ready;
    tx_channel_->reap_acks();
    if (!tx_channel_->is_acknowledged(previous_connection_sequence_)) return issue::would_block;
    return {};
}

IssueResult Requester::check_first_psn(const Wqe& wqe, const link::RemoteEndpoint& remote) const {
    const uint32_t rq_psn = remote.get_first_psn();
    if (first_psn_ == link::no_psn || rq_psn == link::no_psn || rq_psn == first_psn_) return {};
    os::log_warning("QP {:#x}: sq_psn is {:#x}, but the rq_psn of QP {:#x} is {:#x}", qp_number_,
                    first_psn_, remote_qp_number_, rq_psn);
    return wqe.state.fail(IBV_WC_RETRY_EXC_ERR);
}

/// A responder in RTR must raise IBV_EVENT_COMM_EST, but it observes no direct access, and a SEND
/// only when polled. This sends it an empty RDMA WRITE and wakes its progress thread.
IssueResult Requester::send_establishment_notice(const link::RemoteEndpoint& remote) {
    const link::RingHeader header{.opcode = link::RingOpcode::write,
                                  .connection = remote.get_connection()};
    if (!tx_channel_->enqueue_unacknowledged(header, link::ContiguousPayload{}))
        return issue::would_block;
    tx_channel_->request_peer_progress();
    return {};
}

}  // namespace pinbell::verbs
