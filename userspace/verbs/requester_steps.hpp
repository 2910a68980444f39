// The steps from which the requester's fast path and general path are built. A step that fails
// logs nothing and sends no NAK: the fast path falls back, and the general path reports the error.
#pragma once

#include <cstring>

#include "link/slow_path_warning.hpp"
#include "verbs/requester.hpp"

namespace pinbell::verbs {

constexpr uint32_t atomic_bytes = sizeof(uint64_t);

inline link::AtomicOperands get_atomic_operands(const ibv_send_wr& wr) {
    return {wr.wr.atomic.compare_add, wr.wr.atomic.swap};
}

/// Returns the peer's revocation epoch if the remote QP is open and its process alive. The epoch
/// is loaded first, so that it changes if anything that is checked later gets revoked.
inline std::optional<uint32_t> Requester::check_connection() const {
    if (!remote_) return std::nullopt;
    const uint32_t epoch = tx_channel_->load_revocation_epoch();
    if (!remote_->is_open() || peer_->is_disconnected() || !tx_channel_->is_alive() ||
        tx_channel_->is_corrupt())
        return std::nullopt;
    return epoch;
}

/// Also sets `wqe.state.length`.
inline bool Requester::resolve_single_sge(const Wqe& wqe, std::byte*& local) const {
    const ibv_sge sge = wqe.wr.sg_list[0];
    wqe.state.length = sge.length;
    return sge.length != 0 && LocalBuffers::resolve_direct(wqe.wr, sge, segment_, domain_, local);
}

inline link::AccessRequest Requester::make_rkey_access(const Wqe& wqe, uint32_t rkey, uint64_t iova,
                                                       uint32_t length) const {
    return {remote_->get_domain(),    rkey, wqe.get_opcode().remote_access, iova, length,
            remote_->get_connection()};
}

inline link::AccessRequest Requester::make_receive_access(uint32_t lkey, uint64_t iova,
                                                          uint32_t length) const {
    return {remote_->get_receive_domain(), lkey, link::access_receive_buffer, iova, length};
}

/// Makes the responder's checks on its behalf, and copies the key's MR or MW to `region`.
inline std::expected<void, Requester::RangeError> Requester::check_remote_access(
    const link::AccessRequest& access, link::Region& region) const {
    if (!remote_->has_access(access.required_flags)) [[unlikely]]
        return std::unexpected(RangeError{.is_denied_by_qp = true});
    if (const auto error = link::check_remote_access(tx_channel_->get_segment(), access, region);
        error != link::AccessError::none) [[unlikely]]
        return std::unexpected(RangeError{.key_error = error});
    return {};
}

inline Requester::RangeResult Requester::resolve_remote_range(
    const Wqe& wqe, const link::AccessRequest& access) const {
    // One named result, so that the region is copied once, into the caller's frame.
    RangeResult target(std::in_place, remote_->get_connection(), access.key, wqe.observed_epoch);
    if (auto checked = check_remote_access(access, target->region)) [[likely]] {
        target->offset = access.iova - target->region.iova;
    } else {
        target = std::unexpected(checked.error());
    }
    return target;
}

inline link::Route Requester::select_route(const link::RemoteRange& target, uint32_t length) {
    return tx_channel_->get_remote_memory().select_route(target, length, cached_mapping_);
}

/// A direct access must not overtake the messages in the ring.
inline bool Requester::can_access_directly() {
    if (!tx_channel_->is_acknowledged(last_sequence_)) tx_channel_->reap_acks();
    return tx_channel_->is_acknowledged(last_sequence_) && tx_channel_->flush_queued_payloads() &&
           nak_record_.sequence.load(std::memory_order_relaxed) == 0;
}

/// Copies `route.length` bytes on the mapped or copied path.
inline Requester::CopyResult Requester::copy_direct(const Wqe& wqe, const link::Route& route,
                                                    const link::RemoteRange& target,
                                                    std::byte* local) {
    if (!can_access_directly()) return std::unexpected(link::CopyStatus::retry);
    const link::CopyStatus status = tx_channel_->get_remote_memory().copy_chunk(
        route, target, cached_mapping_, wqe.get_opcode().get_direction(), local);
    if (status != link::CopyStatus::done) [[unlikely]]
        return std::unexpected(status);
    count_direct_bytes(wqe, route);
    return {};
}

/// Stores the original value of the remote word at `local`.
inline Requester::CopyResult Requester::execute_mapped_atomic(const Wqe& wqe,
                                                              const link::Route& route,
                                                              const link::RemoteRange& target,
                                                              std::byte* local) {
    if (!can_access_directly()) return std::unexpected(link::CopyStatus::retry);
    uint64_t original = 0;
    const link::CopyStatus status = tx_channel_->get_remote_memory().execute_atomic(
        route, target, wqe.get_opcode().ring_opcode, get_atomic_operands(wqe.wr), original);
    if (status != link::CopyStatus::done) [[unlikely]]
        return std::unexpected(status);
    std::memcpy(local, &original, sizeof original);
    count_direct_bytes(wqe, route);
    return {};
}

/// The header of a ring message that carries `length` bytes of the WQE.
inline link::RingHeader Requester::make_header(const Wqe& wqe, uint8_t flags, uint32_t length,
                                               uint32_t key, uint64_t iova) const {
    return {.opcode = wqe.get_opcode().ring_opcode,
            .flags = static_cast<uint8_t>(flags | get_header_flags(wqe.wr)),
            .length = static_cast<uint16_t>(length),
            .connection = remote_->get_connection(),
            .key = key,
            .immediate_data = wqe.wr.imm_data,
            .total_length = wqe.state.length,
            .address = iova};
}

/// `response` receives the data of a READ or an atomic. Sets `wqe.state.sequence` if the message
/// needs an ACK.
template <class Payload>
IssueResult Requester::enqueue_message(const Wqe& wqe, const link::RingHeader& header,
                                       const Payload& payload, link::AckMode ack_mode,
                                       Buffer response) {
    const auto make_response_target = [&](link::SequenceNumber sequence) -> link::ResponseTarget {
        wqe.state.is_queued = ack_mode == link::AckMode::on_delivery;
        (wqe.state.is_queued ? last_queued_sequence_ : last_sequence_) = sequence;
        wqe.state.sequence = sequence;
        if (response.length == 0) return {&nak_record_};
        const link::KeyEntry& entry = segment_.get_key_entry(response.key);
        return {&nak_record_,
                {response.data, response.length},
                &entry,
                entry.dereg_count.load(std::memory_order_relaxed)};
    };
    if (!tx_channel_->enqueue_message(header, payload, ack_mode, wqe.observed_epoch,
                                      make_response_target))
        return issue::would_block;
    return {};
}

inline void Requester::count_queued_bytes(const Wqe& wqe, link::Path path, uint32_t length) {
    wqe.state.done_bytes += length;
    counters_.add_bytes(path, length);
    if (path == link::Path::assisted && process_.get_settings().mapped_path)
        link::count_slow_transfer(length);
}

inline void Requester::count_direct_bytes(const Wqe& wqe, const link::Route& route) {
    wqe.state.done_bytes += route.length;
    counters_.add_bytes(route);
    if (route.path == link::Path::copied && !route.via_module &&
        process_.get_settings().mapped_path)
        link::count_slow_transfer(route.length);
}

}  // namespace pinbell::verbs
