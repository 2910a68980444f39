// Queued requests: WRITEs and READs that have a direct path, but go through the ring because that
// saves a system call. Their WQEs complete when they have taken effect. If the responder does not
// execute them in time, the requester does, so they never depend on it.
#include "verbs/requester_steps.hpp"

namespace pinbell::verbs {
namespace {

using link::RingHeader;
using link::RingOpcode;

/// The parts of the payload area that a queued request leaves free.
constexpr uint32_t stream_reserved_bytes = link::payload_area_bytes / 2;
constexpr uint32_t notification_reserved_bytes = 2 * link::max_payload_bytes;

}  // namespace

// Flattened for the same reason as try_fast_path().
[[gnu::hot, gnu::flatten]] bool Requester::try_continue_stream(const ibv_send_wr& wr,
                                                               WqeState& state) {
    if (wr.num_sge != 1 || (wr.opcode != IBV_WR_RDMA_WRITE && wr.opcode != IBV_WR_RDMA_READ))
        return false;
    auto epoch = check_connection();
    if (!epoch || !can_queue_request()) return false;
    Wqe wqe{wr, state, *epoch};
    std::byte* local = nullptr;
    if (!resolve_single_sge(wqe, local) || state.length > link::max_payload_bytes) return false;
    link::AccessRequest access =
        make_rkey_access(wqe, wr.wr.rdma.rkey, wr.wr.rdma.remote_addr, state.length);
    link::Region region;
    if (!check_remote_access(access, region) || !region.is_direct() || region.is_exported())
        return false;
    const auto now = clock_.get_time();
    handle_queue_timeout(now);
    return queuing_.continue_stream(now) &&
           queue_request(wqe, access.key, access.iova, {local, state.length, wr.sg_list[0].lkey},
                         stream_reserved_bytes);
}

/// Transfers a prefix of `buffer`, for which `route` is process_vm_writev() or process_vm_readv().
IssueResult Requester::queue_or_copy(GeneralWqe& wqe, const link::Route& route,
                                     const link::RemoteRange& target, Buffer buffer) {
    const bool is_single_request = !wqe.state.is_pipelined && wqe.state.length == route.length;
    // No program waits for such a WRITE here, and the responder looks for it in a CQ.
    const bool is_notification = wqe.get_opcode().consumes_receive() && !wqe.state.is_signaled;
    const bool may_queue = (!is_single_request || is_notification) && can_queue_request();
    const auto start = may_queue ? clock_.get_exact_time() : os::Clock::time_point();
    if (may_queue) {
        const auto queue_fragment = [&](uint32_t reserved_bytes) {
            const auto queued = queue_request(wqe, target.key, target.region.iova + target.offset,
                                              buffer, reserved_bytes);
            wqe.is_last_fragment_queued = wqe.state.done_bytes == wqe.state.length;
            return queued;
        };
        handle_queue_timeout(start);
        if (queuing_.is_streaming() || !queuing_.has_stream(start)) {
            probe_sequence_ = 0;
        } else {
            probe_responder();
        }
        if (queuing_.continue_stream(start)) return queue_fragment(stream_reserved_bytes);
        if (is_notification && queuing_.should_queue_notification() &&
            queue_fragment(notification_reserved_bytes))
            return {};
    }
    const auto copied = copy_direct(wqe, route, target, buffer.data);
    if (!copied) return handle_copy_error(wqe, copied.error());
    if (may_queue) queuing_.record_direct_copy(start, clock_.get_exact_time(), route.length);
    return {};
}

/// The requester can execute a queued request only if no other message of its QP precedes it.
bool Requester::can_queue_request() const {
    return type_ == IBV_QPT_RC && tx_channel_->can_queue_requests() &&
           tx_channel_->is_acknowledged(last_sequence_) &&
           nak_record_.sequence.load(std::memory_order_relaxed) == 0;
}

IssueResult Requester::queue_request(const Wqe& wqe, uint32_t rkey, uint64_t iova, Buffer buffer,
                                     uint32_t reserved_bytes) {
    buffer.length = link::get_chunk_length(buffer.length, link::max_payload_bytes);
    if (!tx_channel_->has_unreserved_capacity(buffer.length, reserved_bytes))
        return issue::would_block;
    const bool is_last = wqe.state.done_bytes + buffer.length == wqe.state.length;
    auto header =
        make_header(wqe, is_last ? wqe.get_opcode().last_flags : 0, buffer.length, rkey, iova);
    const bool is_read = header.opcode == RingOpcode::read;
    header.opcode = is_read ? RingOpcode::queued_read : RingOpcode::queued_write;
    const auto queued =
        enqueue_message(wqe, header, link::ContiguousPayload{is_read ? nullptr : buffer.data},
                        link::AckMode::on_delivery, is_read ? buffer : Buffer{});
    if (!queued) return queued;
    queuing_.record_queued_request(buffer.length);
    count_queued_bytes(wqe, queuing_.is_streaming() ? link::Path::assisted : link::Path::queued,
                       buffer.length);
    return {};
}

/// Starts a stream once the responder has consumed an empty WRITE. A responder that polls a CQ does
/// so at once; otherwise the next call wakes its progress thread, which then polls the ring.
void Requester::probe_responder() {
    constexpr uint32_t max_unacknowledged_count = 32;
    const uint32_t unacknowledged_count = tx_channel_->count_unacknowledged();
    if (probe_sequence_ != 0) {
        if (!tx_channel_->is_acknowledged(probe_sequence_)) return request_peer_progress();
        probe_sequence_ = 0;
        return queuing_.start_streaming();
    }
    // Probes must not fill the ring of a stopped responder.
    if (unacknowledged_count >= max_unacknowledged_count) return request_peer_progress();
    const RingHeader header{.opcode = RingOpcode::queued_write,
                            .connection = remote_->get_connection()};
    if (tx_channel_->enqueue_unacknowledged(header, link::ContiguousPayload{}))
        probe_sequence_ = tx_channel_->get_last_sequence();
}

/// If the responder has timed out, executes the queued requests, backs off and returns true.
bool Requester::handle_queue_timeout(os::Clock::time_point now) {
    if (!has_queued_requests()) {
        queuing_.record_progress(now);
        last_acked_sequence_ = tx_channel_->get_acked_sequence();
    }
    if (!queuing_.has_timed_out(now)) return false;
    tx_channel_->reap_acks();
    queuing_.record_progress(now);
    const link::SequenceNumber acked_sequence = tx_channel_->get_acked_sequence();
    if (std::exchange(last_acked_sequence_, acked_sequence) != acked_sequence) return false;
    // A responder that is in the middle of a copy was only interrupted.
    if (!tx_channel_->is_consumer_delivering()) queuing_.back_off(now);
    flush_queued_requests();
    return true;
}

bool Requester::flush_queued_requests() {
    if (!has_queued_requests() || tx_channel_->flush_queued_payloads()) return true;
    tx_channel_->request_peer_progress();
    return false;
}

}  // namespace pinbell::verbs
