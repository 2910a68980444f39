#include "verbs/responder.hpp"

#include "link/atomics.hpp"
#include "verbs/nak_table.hpp"
#include "verbs/queue_pair.hpp"

namespace pinbell::verbs {

using link::NakCode;
using link::RingHeader;
using link::RingOpcode;

void Responder::open(uint32_t connection, const link::Endpoint& endpoint, link::Peer* peer) {
    peer_ = peer;
    connection_ = connection;
    endpoint_ = endpoint;
    mode_ = Mode::awaiting_first_message;
}

NakCode Responder::handle_message(const RingHeader& header, std::byte* payload) {
    if (header.connection != connection_) return NakCode::connection_closed;
    if (mode_ != Mode::accepting) [[unlikely]] {
        if (const NakCode nak_code = update_mode(header); nak_code != NakCode::none)
            return nak_code;
    }
    const NakCode nak_code = (header.flags & RingHeader::last_fragment) != 0
                                 ? handle_last_fragment(header, payload)
                                 : dispatch_opcode(header, payload);
    if (nak_code != NakCode::none) [[unlikely]]
        handle_nak(header, nak_code);
    return nak_code;
}

NakCode Responder::update_mode(const RingHeader& header) {
    if (mode_ == Mode::closed) return NakCode::connection_closed;
    if (mode_ == Mode::awaiting_rnr_retry && (header.flags & RingHeader::rnr_retry) == 0)
        return NakCode::rnr;
    if (mode_ == Mode::awaiting_first_message && qp_.get_state() == IBV_QPS_RTR)
        qp_.raise_event(IBV_EVENT_COMM_EST);
    mode_ = Mode::accepting;
    return NakCode::none;
}

/// Handles the fragment that consumes a receive WQE.
NakCode Responder::handle_last_fragment(const RingHeader& header, std::byte* payload) {
    const link::RecvWqe* wqe = receive_queue_.peek_wqe();
    const bool is_srq_send = header.opcode == RingOpcode::srq_send;
    if (!wqe) return is_srq_send ? NakCode::rnr : NakCode::malformed;
    // The application would read byte_len bytes, so that must fit the WQE.
    if (!link::is_write(header.opcode) && header.total_length > wqe->get_capacity_bytes())
        return NakCode::receive_too_short;
    const NakCode nak_code = is_srq_send ? scatter_payload(*wqe, 0, {payload, header.length})
                                         : store_payload(header, payload);
    if (nak_code != NakCode::none) return nak_code;
    if ((header.flags & RingHeader::with_invalidate) != 0 &&
        !windows_.invalidate_for_peer(header.immediate_data, qp_.get_number()))
        return NakCode::remote_access;
    receive_queue_.complete(*wqe, make_recv_cqe(header));
    return NakCode::none;
}

NakCode Responder::dispatch_opcode(const RingHeader& header, std::byte* payload) {
    switch (header.opcode) {
        case RingOpcode::send:
        case RingOpcode::write:
        case RingOpcode::queued_write:
            return store_payload(header, payload);
        case RingOpcode::read:
        case RingOpcode::queued_read:
            return load_response(header, payload);
        case RingOpcode::fetch_add:
        case RingOpcode::compare_swap:
            return apply_atomic(header, payload);
        case RingOpcode::srq_reserve:
            receive_queue_.reserve_srq_wqe();
            return NakCode::none;
        case RingOpcode::srq_cancel_reserve:
            receive_queue_.cancel_srq_reservation();
            return NakCode::none;
        case RingOpcode::report_error:
            if (header.total_length > static_cast<uint32_t>(NakCode::connection_closed) &&
                header.total_length < static_cast<uint32_t>(NakCode::local_protection)) {
                return static_cast<NakCode>(header.total_length);
            }
            [[fallthrough]];
        default:
            return NakCode::malformed;
    }
}

void Responder::handle_datagram(const RingHeader& header, const std::byte* payload) {
    if (mode_ == Mode::closed || !accepts_datagram(header, payload)) return;
    const link::RecvWqe* wqe = receive_queue_.peek_wqe();
    if (!wqe) return;
    const bool has_grh = (header.flags & RingHeader::with_grh) != 0;
    const uint32_t offset = has_grh ? 0 : sizeof(ibv_grh);
    RecvCqe cqe = make_recv_cqe(header);
    const auto source = std::bit_cast<link::DatagramSource>(uint64_t{header.address});
    cqe.length = offset + header.length;
    cqe.source_qp_number = source.qp_number;
    cqe.service_level = source.service_level;
    if (has_grh) cqe.flags |= IBV_WC_GRH;
    if (cqe.length > wqe->get_capacity_bytes()) {
        os::log_warning(
            "QP {:#x}: dropped a datagram of {} bytes with its GRH, since the posted receive holds "
            "{}",
            qp_.get_number(), cqe.length, wqe->get_capacity_bytes());
        return receive_queue_.cancel_srq_reservation();
    }
    const NakCode nak_code = scatter_payload(*wqe, offset, {payload, header.length});
    if (nak_code != NakCode::none) return handle_nak(header, nak_code);
    receive_queue_.complete(*wqe, cqe);
}

bool Responder::accepts_datagram(const RingHeader& header, const std::byte* payload) const {
    if (header.connection != connection_ ||
        header.key != segment_.get_endpoint_entry(connection_).qkey.load(std::memory_order_relaxed))
        return false;
    if ((header.flags & RingHeader::with_grh) == 0) return true;
    if (header.length < sizeof(ibv_grh)) return false;
    ibv_gid destination;
    std::memcpy(&destination, payload + offsetof(ibv_grh, dgid), sizeof destination);
    return !is_multicast(destination) || std::ranges::any_of(groups, [&](const ibv_gid& group) {
        return is_same_gid(group, destination);
    });
}

NakCode Responder::store_payload(const RingHeader& header, const std::byte* payload) {
    if (header.length == 0 || (header.flags & RingHeader::delivered) != 0) return NakCode::none;
    const bool is_send = header.opcode == RingOpcode::send;
    const link::LocalAccess destination =
        is_send ? resolve_receive_buffer(header.key, header.address, header.length)
                : resolve_rkey(header, IBV_ACCESS_REMOTE_WRITE, header.length);
    if (!destination) return is_send ? NakCode::receive_protection : NakCode::remote_access;
    if (header.opcode == RingOpcode::queued_write) {
        return peer_->store_queued_write(destination.data(), payload, header.length)
                   ? NakCode::none
                   : NakCode::interrupted;
    }
    link::copy_in_order(destination.data(), payload, header.length);
    return NakCode::none;
}

NakCode Responder::load_response(const RingHeader& header, std::byte* response) {
    if ((header.flags & RingHeader::delivered) != 0) return NakCode::none;
    const link::LocalAccess source = resolve_rkey(header, IBV_ACCESS_REMOTE_READ, header.length);
    if (!source) return NakCode::remote_access;
    std::memcpy(response, source.data(), header.length);
    return NakCode::none;
}

NakCode Responder::apply_atomic(const RingHeader& header, std::byte* payload) {
    link::AtomicOperands operands{};
    if (header.length != sizeof operands) return NakCode::malformed;
    const link::LocalAccess word = resolve_rkey(header, IBV_ACCESS_REMOTE_ATOMIC, sizeof(uint64_t));
    if (!word) return NakCode::remote_access;
    if (!link::is_atomic_aligned(reinterpret_cast<uintptr_t>(word.data())))
        return NakCode::misaligned;
    std::memcpy(&operands, payload, sizeof operands);
    const uint64_t original = link::apply_atomic(header.opcode, word.data(), operands);
    std::memcpy(payload, &original, sizeof original);
    return NakCode::none;
}

NakCode Responder::scatter_payload(const link::RecvWqe& wqe, uint32_t offset,
                                   std::span<const std::byte> bytes) {
    for (const ibv_sge& sge : std::span(wqe.get_sges(), wqe.sge_count)) {
        const uint32_t skipped = std::min(offset, sge.length);
        const size_t length = std::min<size_t>(sge.length - skipped, bytes.size());
        offset -= skipped;
        if (length == 0) continue;
        const link::LocalAccess destination =
            resolve_receive_buffer(sge.lkey, sge.addr + skipped, length);
        if (!destination) return NakCode::receive_protection;
        link::ContiguousPayload{bytes.data()}.copy_to(destination.data(), length);
        bytes = bytes.subspan(length);
    }
    return bytes.empty() ? NakCode::none : NakCode::receive_too_short;
}

RecvCqe Responder::make_recv_cqe(const RingHeader& header) const {
    unsigned flags = 0;
    if ((header.flags & (RingHeader::with_immediate | RingHeader::with_invalidate)) != 0)
        flags =
            (header.flags & RingHeader::with_immediate) != 0 ? IBV_WC_WITH_IMM : IBV_WC_WITH_INV;
    return {.opcode = link::is_write(header.opcode) ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
            .length = header.total_length,
            .immediate_data = flags != 0 ? header.immediate_data : 0,
            .flags = flags,
            .source_qp_number = endpoint_.peer_qp_number,
            .lid = lid_,
            .solicited = (header.flags & RingHeader::solicited) != 0};
}

/// The results of these three convert to false if access is denied.
link::LocalAccess Responder::resolve_rkey(const RingHeader& header, uint32_t required_flag,
                                          uint64_t length) const {
    if ((segment_.get_endpoint_entry(connection_).access.load(std::memory_order_relaxed) &
         required_flag) == 0)
        return {};
    return begin_access(
        {endpoint_.domain, header.key, required_flag, header.address, length, connection_});
}

link::LocalAccess Responder::resolve_receive_buffer(uint32_t key, uint64_t iova,
                                                    uint64_t length) const {
    return begin_access({endpoint_.receive_domain, key, link::access_receive_buffer, iova, length});
}

link::LocalAccess Responder::begin_access(const link::AccessRequest& access) const {
    std::byte* address = nullptr;
    if (link::check_local_access(segment_, access, address) != link::AccessError::none) return {};
    return {segment_.get_key_entry(access.key).region,
            {address, access.length},
            access.required_flags != IBV_ACCESS_REMOTE_READ};
}

void Responder::handle_nak(const RingHeader& header, NakCode nak_code) {
    if (nak_code == NakCode::interrupted) return;
    if (nak_code == NakCode::rnr) {
        mode_ = Mode::awaiting_rnr_retry;
        return;
    }
    const NakEffect& effect = get_nak_effect(nak_code);
    os::log_warning("QP {:#x}: rejected a request: {}", qp_.get_number(), effect.cause);
    // UC continues, unless the requester has counted a WQE as consumed and now targets the next
    // one.
    const bool consumes_receive = (header.flags & RingHeader::last_fragment) != 0;
    if (nak_code == NakCode::remote_access && endpoint_.type == IBV_QPT_UC && !consumes_receive)
        return;
    mode_ = Mode::closed;
    const bool fails_immediate_write =
        nak_code == NakCode::remote_access && (header.flags & RingHeader::with_immediate) != 0 &&
        (header.opcode == RingOpcode::report_error || header.total_length <= mtu_bytes);
    const auto status = fails_immediate_write ? IBV_WC_LOC_ACCESS_ERR : effect.receive_status;
    qp_.enter_error_state(fails_immediate_write ? std::nullopt : effect.event);
    if (!status) return;
    if (const link::RecvWqe* wqe = receive_queue_.peek_wqe())
        receive_queue_.complete(*wqe, {.status = *status});
}

}  // namespace pinbell::verbs
