// The requester's handling of ACKs, NAKs and unreachable peers. The requester makes most of the
// responder's checks itself, so it also sends NAKs, to fail the responder's QP.
#include "os/log.hpp"
#include "verbs/client_workarounds.hpp"
#include "verbs/nak_table.hpp"
#include "verbs/requester.hpp"
#include "verbs/requester_steps.hpp"

namespace pinbell::verbs {
namespace {

using link::NakCode;

NakCode get_access_nak_code(bool is_send) {
    return is_send ? NakCode::receive_protection : NakCode::remote_access;
}

const char* get_unreachable_reason(const link::Peer* peer) {
    if (!peer) return "no process that shares this PINBELL_DIR has that QP number";
    if (peer->is_corrupt()) return "the ring to its process is corrupt";
    if (peer->is_dead()) return "its process has exited, closed the device or rejected this one";
    return get_nak_effect(NakCode::connection_closed).cause;
}

}  // namespace

AckResult Requester::poll_ack(const WqeState& state) {
    if (state.sequence == 0) return {AckResult::complete, state.status};
    // Read before reaping, so that what the peer acknowledged before it exited counts.
    const bool is_peer_dead = peer_->is_dead();
    const auto is_finished = [&] {
        return state.is_queued ? tx_channel_->is_delivered(state.sequence)
                               : tx_channel_->is_acknowledged(state.sequence);
    };
    if (!is_finished()) tx_channel_->reap_acks();
    const bool is_acknowledged = is_finished();
    // Pairs with the release in Producer::complete_ack().
    const link::SequenceNumber nak_sequence = nak_record_.sequence.load(std::memory_order_acquire);
    if (nak_sequence != 0 && nak_sequence <= state.sequence)
        return handle_nak(nak_record_.nak_code);

    // A responder closes the connection just before it publishes its NAK, which may therefore
    // still replace IBV_WC_RETRY_EXC_ERR.
    const bool is_status_final =
        state.status != IBV_WC_SUCCESS && state.status != IBV_WC_RETRY_EXC_ERR;
    if (is_acknowledged || is_status_final) return {AckResult::complete, state.status};
    if (is_peer_dead) return {AckResult::complete, report_peer_unreachable()};
    return {AckResult::pending};
}

void Requester::cancel_pending_acks() {
    if (last_sequence_ != 0 || last_queued_sequence_ != 0)
        tx_channel_->cancel_pending_acks(nak_record_);
}

AckResult Requester::handle_nak(NakCode nak_code) {
    if (nak_code == NakCode::rnr) {
        handle_rnr_nak();
        return {AckResult::retransmit};
    }
    const NakEffect& effect = get_nak_effect(nak_code);
    os::log_warning("QP {:#x}: a request to QP {:#x} failed: {}", qp_number_, remote_qp_number_,
                    effect.cause);
    return {AckResult::complete, effect.requester_status};
}

/// An RNR NAK comes only from a QP whose SRQ was empty. SendQueue::rewind_after_rnr_nak() then
/// retransmits, and the first WQE reserves an SRQ WQE.
void Requester::handle_rnr_nak() {
    cancel_pending_acks();
    nak_record_.sequence = srq_reservation_ = 0;
    is_rnr_retry_ = true;
}

/// RNR without a NAK: the requester reads the remote RQ itself, and found it empty.
/// SendQueue::check_rc_timeout() applies rnr_retry.
IssueResult Requester::handle_receiver_not_ready(const Wqe& wqe) {
    const bool is_dropping =
        type_ == IBV_QPT_UC && remote_->get_posted_count() == posted_count_at_timeout_;
    return is_dropping ? drop_wqe(wqe) : issue::receiver_not_ready;
}

bool Requester::start_dropping(IssueError cause) {
    if (cause == IssueError::peer_not_ready) is_peer_unresponsive_ = true;
    if (cause == IssueError::receiver_not_ready)
        posted_count_at_timeout_ = remote_->get_posted_count();
    return cause != IssueError::would_block;
}

IssueResult Requester::handle_range_error(const Wqe& wqe, const link::AccessRequest& access,
                                          RangeError error) {
    if (error.is_denied_by_qp) {
        os::log_warning("QP {:#x}: the qp_access_flags of QP {:#x} do not allow this operation",
                        qp_number_, remote_qp_number_);
        return send_nak(wqe, NakCode::remote_access);
    }
    if (workarounds::is_ucx_flush(wqe.wr, wqe.state.length)) return issue::dropped;
    link::log_access_error(qp_number_, wqe.is_send() ? "the receive's lkey" : "rkey",
                           tx_channel_->get_segment(), access, error.key_error);
    return send_nak(wqe, get_access_nak_code(wqe.is_send()));
}

IssueResult Requester::handle_copy_error(const Wqe& wqe, link::CopyStatus status) {
    if (status == link::CopyStatus::retry) return issue::would_block;
    if (status == link::CopyStatus::closed || peer_->is_dead()) return drop_wqe(wqe);
    os::log_warning("QP {:#x}: the peer's memory was deregistered or unmapped during the copy",
                    qp_number_);
    return send_nak(wqe, get_access_nak_code(wqe.is_send()));
}

/// Fails the WQE, and reports the error to the responder. A UC requester sees no remote error.
IssueResult Requester::send_nak(const Wqe& wqe, NakCode nak_code) {
    if (type_ == IBV_QPT_UC && nak_code == NakCode::remote_access) return issue::dropped;
    link::RingHeader header{.opcode = link::RingOpcode::report_error,
                            .connection = remote_->get_connection(),
                            .total_length = static_cast<uint32_t>(nak_code)};
    // An adapter sees the immediate data together with the rkey only in a one-packet message.
    if (wqe.state.length <= mtu_bytes)
        header.flags = wqe.get_opcode().last_flags & link::RingHeader::with_immediate;
    const auto queued =
        enqueue_message(wqe, header, link::ContiguousPayload{}, link::AckMode::on_revocation);
    if (!queued) return queued;
    if (type_ == IBV_QPT_UC) return issue::dropped;
    return wqe.state.fail(get_nak_effect(nak_code).requester_status);
}

/// For a WQE that cannot arrive: RC fails it, and UC drops it.
IssueResult Requester::drop_wqe(const Wqe& wqe) {
    const ibv_wc_status status = report_peer_unreachable();
    return status == IBV_WC_SUCCESS ? issue::dropped : wqe.state.fail(status);
}

ibv_wc_status Requester::report_peer_unreachable() const {
    if (type_ == IBV_QPT_UC) return IBV_WC_SUCCESS;
    os::log_warning("QP {:#x}: cannot reach QP {:#x}: {}", qp_number_, remote_qp_number_,
                    get_unreachable_reason(peer_));
    return IBV_WC_RETRY_EXC_ERR;
}

}  // namespace pinbell::verbs
