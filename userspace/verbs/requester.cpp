// The requester's general path. Each function may be called again for the same WQE after
// would_block, and resumes at WqeState::done_bytes.
#include "verbs/requester.hpp"

#include <algorithm>
#include <utility>

#include "os/log.hpp"
#include "verbs/requester_steps.hpp"

namespace pinbell::verbs {
namespace {

using link::AckMode;
using link::NakCode;
using link::Path;
using link::RingOpcode;

/// A later WQE must not use an MW that this message invalidates, so that needs an immediate ACK.
AckMode select_ack_mode(const link::RingHeader& header, AckMode preferred) {
    return (header.flags & link::RingHeader::with_invalidate) != 0 ? AckMode::immediate : preferred;
}

/// True if the region's mapping has changed, so that only its owner knows which pages are valid.
bool needs_responder_check(const link::Region& region) {
    return !region.is_direct() && region.export_kind != link::ExportKind::dma_buffer;
}

}  // namespace

IssueResult Requester::execute(const ibv_send_wr& wr, WqeState& state) {
    GeneralWqe wqe({wr, state});
    const auto length = wqe.local.resolve(wr, segment_, domain_, qp_number_, max_message_bytes);
    if (!length) return state.fail(length.error());
    state.length = *length;

    const IssueResult result = dispatch_opcode(wqe);
    if (result != issue::dropped) return result;
    cancel_srq_reservation();
    return {};
}

IssueResult Requester::dispatch_opcode(GeneralWqe& wqe) {
    if (auto epoch = check_connection()) [[likely]] {
        wqe.observed_epoch = *epoch;
    } else if (const auto resolved = resolve_remote_qp(wqe); !resolved) {
        return resolved;
    }
    if (remote_->uses_srq() && wqe.get_opcode().consumes_receive()) {
        if (wqe.is_send() && wqe.state.length <= queued_over_copied_max_bytes &&
            srq_reservation_ == 0 && !is_rnr_retry_)
            return send_to_srq(wqe);
        if (const auto reserved = reserve_srq_wqe(wqe); !reserved) return reserved;
    }
    switch (wqe.get_opcode().ring_opcode) {
        case RingOpcode::send:
            return execute_send(wqe);
        case RingOpcode::write:
        case RingOpcode::read:
            return execute_rdma(wqe);
        default:
            return execute_atomic(wqe);
    }
}

IssueResult Requester::execute_send(GeneralWqe& wqe) {
    const uint32_t length = wqe.state.length;
    link::RecvSgeList receive;
    if (!remote_->peek_recv_wqe(receive)) return handle_receiver_not_ready(wqe);
    if (length > receive.capacity_bytes) [[unlikely]] {
        os::log_warning("QP {:#x}: SEND length is {} bytes; the receive WQE of QP {:#x} holds {}",
                        qp_number_, length, remote_qp_number_, receive.capacity_bytes);
        return send_nak(wqe, NakCode::receive_too_short);
    }
    uint32_t sge_start = 0;
    for (const ibv_sge* sge = receive.sges.data(); sge_start < length; ++sge) {
        const uint32_t sge_end = sge_start + std::min(sge->length, length - sge_start);
        if (const uint32_t offset = wqe.state.done_bytes; offset < sge_end) {
            const auto access =
                make_receive_access(sge->lkey, sge->addr + (offset - sge_start), sge_end - offset);
            if (const auto transferred = transfer_range(wqe, access); !transferred)
                return transferred;
        }
        sge_start = sge_end;
    }
    return consume_remote_wqe(wqe);
}

IssueResult Requester::execute_rdma(GeneralWqe& wqe) {
    const bool consumes_receive = wqe.get_opcode().consumes_receive();
    if (link::RecvSgeList unused; consumes_receive && !remote_->peek_recv_wqe(unused))
        return handle_receiver_not_ready(wqe);
    if (const uint32_t offset = wqe.state.done_bytes; offset < wqe.state.length) {
        const auto& rdma = wqe.wr.wr.rdma;
        const auto access =
            make_rkey_access(wqe, rdma.rkey, rdma.remote_addr + offset, wqe.state.length - offset);
        if (const auto transferred = transfer_range(wqe, access); !transferred) return transferred;
    }
    return consumes_receive ? consume_remote_wqe(wqe) : IssueResult{};
}

IssueResult Requester::execute_atomic(GeneralWqe& wqe) {
    const auto& atomic = wqe.wr.wr.atomic;
    const auto access = make_rkey_access(wqe, atomic.rkey, atomic.remote_addr, atomic_bytes);
    if (const auto checked = check_atomic(wqe, access); !checked) return checked;
    const auto target = resolve_remote_range(wqe, access);
    if (!target) return handle_range_error(wqe, access, target.error());

    const link::Route route = select_route(*target, atomic_bytes);
    if (route.path != Path::mapped) return enqueue_atomic(wqe);
    const auto executed =
        execute_mapped_atomic(wqe, route, *target, wqe.local.get_buffer_at(0).data);
    return executed ? IssueResult{} : handle_copy_error(wqe, executed.error());
}

/// Adapters report these errors in preference to a bad rkey.
IssueResult Requester::check_atomic(const GeneralWqe& wqe, const link::AccessRequest& access) {
    if (wqe.state.length != atomic_bytes || wqe.local.get_buffer_at(0).length != atomic_bytes)
        [[unlikely]] {
        os::log_warning("QP {:#x}: an atomic has {} bytes in {} SGEs; expected one SGE of 8 bytes",
                        qp_number_, wqe.state.length, wqe.wr.num_sge);
        return wqe.state.fail(IBV_WC_LOC_LEN_ERR);
    }
    // A valid rkey translates the iova to the address whose alignment matters.
    link::Region region;
    const bool is_key_valid = link::check_remote_access(tx_channel_->get_segment(), access,
                                                        region) == link::AccessError::none;
    if (link::is_atomic_aligned(access.iova + (is_key_valid ? region.address - region.iova : 0)))
        [[likely]]
        return {};
    os::log_warning("QP {:#x}: atomic remote_addr {:#x} is not 8-byte aligned in the peer's memory",
                    qp_number_, access.iova);
    return send_nak(wqe, NakCode::misaligned);
}

IssueResult Requester::enqueue_atomic(const GeneralWqe& wqe) {
    const auto& atomic = wqe.wr.wr.atomic;
    const link::AtomicOperands operands = get_atomic_operands(wqe.wr);
    const auto queued =
        enqueue_message(wqe, make_header(wqe, 0, sizeof operands, atomic.rkey, atomic.remote_addr),
                        link::ContiguousPayload{reinterpret_cast<const std::byte*>(&operands)},
                        AckMode::immediate, wqe.local.get_buffer_at(0));
    if (queued) count_queued_bytes(wqe, Path::assisted, atomic_bytes);
    return queued;
}

/// Transfers the WQE's next `access.length` bytes to or from that remote range.
IssueResult Requester::transfer_range(GeneralWqe& wqe, const link::AccessRequest& access) {
    auto target = resolve_remote_range(wqe, access);
    if (!target) return handle_range_error(wqe, access, target.error());
    const uint32_t end = wqe.state.done_bytes + access.length;
    while (wqe.state.done_bytes < end) {
        const uint32_t offset = wqe.state.done_bytes;
        if (offset != 0 && peer_->is_dead()) return drop_wqe(wqe);
        Buffer buffer = wqe.local.get_buffer_at(offset);
        buffer.length = std::min(buffer.length, end - offset);
        if (const auto transferred = transfer_fragment(wqe, *target, buffer); !transferred)
            return transferred;
        target->offset += wqe.state.done_bytes - offset;
    }
    return {};
}

/// Transfers a prefix of `buffer` on the cheapest path that is available.
IssueResult Requester::transfer_fragment(GeneralWqe& wqe, const link::RemoteRange& target,
                                         Buffer buffer) {
    const uint32_t length = wqe.state.length;
    if (wqe.is_send() && length <= queued_over_mapped_max_bytes) {
        const auto queued = enqueue_fragment(wqe, Path::queued, target, buffer);
        // If only the payload area is full, try a direct path: the receiver may be stopped.
        if (queued || !tx_channel_->has_free_slot()) return queued;
    }
    link::Route route = select_route(target, buffer.length);
    route.is_streaming = length >= link::min_streaming_bytes && route.length < buffer.length;

    if (route.path == Path::copied && !route.via_module && !wqe.is_send())
        return queue_or_copy(wqe, route, target, buffer);
    // A polling receiver copies a SEND out of the ring faster than a system call copies it.
    const bool is_small_send = wqe.is_send() && length <= queued_over_copied_max_bytes;
    const bool prefers_ring =
        route.path == Path::copied &&
        (is_small_send ||
         (wqe.is_send() && process_.get_settings().assisted_path && !route.via_module));
    if (route.path == Path::assisted || prefers_ring) {
        const auto queued =
            enqueue_fragment(wqe, is_small_send ? Path::queued : Path::assisted, target, buffer);
        if (queued || route.path == Path::assisted) return queued;
    }
    const auto copied = copy_direct(wqe, route, target, buffer.data);
    return copied ? IssueResult{} : handle_copy_error(wqe, copied.error());
}

IssueResult Requester::enqueue_fragment(GeneralWqe& wqe, Path path, const link::RemoteRange& target,
                                        Buffer buffer) {
    buffer.length = link::get_chunk_length(buffer.length, link::max_payload_bytes);
    const bool is_last = wqe.state.done_bytes + buffer.length == wqe.state.length;
    const auto header = make_header(wqe, is_last ? wqe.get_opcode().last_flags : 0, buffer.length,
                                    target.key, target.region.iova + target.offset);
    // A SEND can complete once it is in the ring, since the receiver observes it only by polling.
    const AckMode ack_mode = wqe.is_send() && !needs_responder_check(target.region)
                                 ? select_ack_mode(header, AckMode::on_revocation)
                                 : AckMode::immediate;
    const bool is_read = header.opcode == RingOpcode::read;
    const auto queued =
        enqueue_message(wqe, header, link::ContiguousPayload{is_read ? nullptr : buffer.data},
                        ack_mode, is_read ? buffer : Buffer{});
    if (!queued) return queued;
    wqe.is_last_fragment_queued = is_last;
    count_queued_bytes(wqe, path, buffer.length);
    return {};
}

/// Makes the responder complete its receive WQE, whose data is in place or in the ring.
IssueResult Requester::consume_remote_wqe(const GeneralWqe& wqe) {
    if (!wqe.is_last_fragment_queued) {
        const auto header = make_header(wqe, wqe.get_opcode().last_flags);
        const auto queued = enqueue_message(wqe, header, link::ContiguousPayload{},
                                            select_ack_mode(header, AckMode::on_revocation));
        if (!queued) return queued;
    }
    remote_->advance_recv_index();
    srq_reservation_ = 0;
    return {};
}

/// Sends the whole message in one ring slot. Other requesters consume the same SRQ, so only the
/// responder knows whether a WQE is available; if none is, it returns an RNR NAK.
IssueResult Requester::send_to_srq(const GeneralWqe& wqe) {
    auto header = make_header(wqe, wqe.get_opcode().last_flags, wqe.state.length);
    header.opcode = RingOpcode::srq_send;
    const auto queued =
        enqueue_message(wqe, header, wqe.local, select_ack_mode(header, AckMode::on_poll));
    if (queued) count_queued_bytes(wqe, Path::queued, header.length);
    return queued;
}

/// Makes the responder move an SRQ WQE to the QP's own RQ, where it is used like a posted one.
IssueResult Requester::reserve_srq_wqe(const Wqe& wqe) {
    if (srq_reservation_ == 0) {
        const link::RingHeader header{
            .opcode = RingOpcode::srq_reserve,
            .flags = is_rnr_retry_ ? uint8_t{link::RingHeader::rnr_retry} : uint8_t{0},
            .connection = remote_->get_connection()};
        const auto queued =
            enqueue_message(wqe, header, link::ContiguousPayload{}, AckMode::on_poll);
        if (!queued) return queued;
        srq_reservation_ = std::exchange(wqe.state.sequence, 0);
        is_rnr_retry_ = false;
    }
    if (!tx_channel_->is_acknowledged(srq_reservation_)) tx_channel_->reap_acks();
    if (!tx_channel_->is_acknowledged(srq_reservation_)) return issue::would_block;
    if (const auto nak_sequence = nak_record_.sequence.load(std::memory_order_relaxed)) {
        // poll_ack() handles the NAK of an earlier WQE, and any RNR NAK.
        if (nak_sequence != srq_reservation_ || nak_record_.nak_code == NakCode::rnr)
            return issue::would_block;
        return drop_wqe(wqe);
    }
    remote_->sync_recv_index();
    return {};
}

/// Returns to the remote SRQ the WQE that a dropped request reserved.
void Requester::cancel_srq_reservation() {
    if (srq_reservation_ == 0) return;
    const link::RingHeader header{.opcode = RingOpcode::srq_cancel_reserve,
                                  .connection = remote_->get_connection()};
    if (!tx_channel_->enqueue_unacknowledged(header, link::ContiguousPayload{})) return;
    srq_reservation_ = 0;
    tx_channel_->request_peer_progress();
}

}  // namespace pinbell::verbs
