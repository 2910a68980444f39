#include "verbs/send_queue.hpp"

#include <span>
#include <tuple>
#include <utility>

#include "os/cpu.hpp"
#include "os/log.hpp"
#include "verbs/queue_pair.hpp"

namespace pinbell::verbs {
namespace {

/// A polling peer frees ring slots, or posts a receive, well within this time.
constexpr os::Duration polling_peer_delay = std::chrono::microseconds(10);
/// Pause between RNR retries. Reading each receive WQE as it is posted would take its cache line
/// from a receiver that is already behind.
constexpr os::Duration rnr_retry_pause = std::chrono::microseconds(3);
/// A peer that polls on another CPU acknowledges a SEND to its SRQ within this time.
constexpr os::Duration srq_ack_delay = std::chrono::microseconds(3);
/// A UC or UD WQE is dropped after these: for a receiver that is behind, and for a process that
/// does not run.
constexpr os::Duration receiver_timeout = std::chrono::milliseconds(250);
constexpr os::Duration process_timeout = std::chrono::seconds(2);
constexpr uint8_t infinite_rnr_retry = max_retries;
constexpr unsigned last_known_opcode = 15;
constexpr WqeState initial_wqe_state;

bool is_opcode_in(const ibv_send_wr& wr, uint32_t opcode_set) {
    return static_cast<unsigned>(wr.opcode) < opcode_table.size() &&
           (opcode_set & get_opcode_bit(wr.opcode)) != 0;
}

/// An MW changes only when no earlier WQE can fail or be retransmitted.
bool is_fenced(const ibv_send_wr& wr) {
    return (wr.send_flags & IBV_SEND_FENCE) != 0 || is_opcode_in(wr, window_opcodes);
}

/// Decodes min_rnr_timer: 10 microseconds times 1, 2, 3, 4, 6, 8, 12 and so on; 0 is the longest.
os::Duration get_rnr_delay(uint32_t code) {
    if (code == 0) code = 32;
    const uint32_t units = code == 1 ? 1 : (2 + code % 2) << (code / 2 - 1);
    return std::chrono::microseconds(10) * units;
}

os::Duration get_transport_timeout(uint32_t exponent) {
    return os::Duration(4096LL << exponent);
}

uint64_t get_total_length(const ibv_send_wr& wr) {
    uint64_t length = 0;
    for (const ibv_sge& sge : std::span(wr.sg_list, wr.num_sge)) length += sge.length;
    return length;
}

}  // namespace

SendQueue::SendQueue(QueuePair& qp, Device& device, PdState& pd_state, CompletionQueue& cq,
                     const ibv_qp_init_attr& attributes)
    : qp_(qp),
      cq_(cq),
      windows_(pd_state.windows),
      injector_(device.get_injector()),
      capacity_(attributes.cap),
      type_(attributes.qp_type),
      fast_path_opcodes_(type_ == IBV_QPT_UD ? 0 : get_supported_opcodes(type_) & ~window_opcodes),
      signals_all_(attributes.sq_sig_all != 0),
      requester_(device.get_process(), qp.get_number(), type_, pd_state.domain.get_id(),
                 qp.get_stats().get_counters()),
      datagrams_(type_ == IBV_QPT_UD ? std::make_unique<DatagramSender>(
                                           device, qp.get_number(), pd_state.domain.get_id(),
                                           qp.get_stats().get_counters())
                                     : nullptr),
      deferred_wqes_(capacity_) {}

int SendQueue::check_wr(const ibv_send_wr& wr, uint32_t preceding_count) const {
    if (qp_.get_state() < IBV_QPS_RTS)
        return qp_.reject_wr(EINVAL, "send WRs cannot be posted before the RTS state");
    if (!is_opcode_in(wr, fast_path_opcodes_)) [[unlikely]] {
        if (const int error = check_slow_path_wr(wr)) return error;
    }
    if (static_cast<uint32_t>(wr.num_sge) > capacity_.max_send_sge) {
        return qp_.reject_wr(EINVAL, "num_sge is {}; max_send_sge is {}", wr.num_sge,
                             capacity_.max_send_sge);
    }
    if (is_inline(wr) && get_total_length(wr) > capacity_.max_inline_data) {
        return qp_.reject_wr(EINVAL, "the inline length is {} bytes; max_inline_data is {}",
                             get_total_length(wr), capacity_.max_inline_data);
    }
    // Pairs with the release in CompletionQueue::pop_completions().
    if (posted_count_ + preceding_count - freed_count_.load(std::memory_order_acquire) >=
        capacity_.max_send_wr)
        return ENOMEM;
    return 0;
}

int SendQueue::check_slow_path_wr(const ibv_send_wr& wr) const {
    const auto opcode = static_cast<unsigned>(wr.opcode);
    if (opcode >= opcode_table.size()) {
        return qp_.reject_wr(opcode <= last_known_opcode ? EOPNOTSUPP : EINVAL,
                             "opcode {} is not supported", opcode);
    }
    if (!is_opcode_in(wr, get_supported_opcodes(type_)))
        return qp_.reject_wr(EINVAL, "opcode {} is invalid for qp_type {}", opcode,
                             static_cast<int>(type_));
    if (!datagrams_) return 0;
    const auto* handle = static_cast<const AddressHandle*>(wr.wr.ud.ah);
    if (handle && handle->context == qp_.context && handle->is_usable()) return 0;
    return qp_.reject_wr(EINVAL, "wr.ud.ah is not an address handle of this context");
}

void SendQueue::post(const ibv_send_wr* wr, uint32_t count) {
    if (injector_) [[unlikely]]
        return post_with_injection(wr, count);
    post_chain(wr, count);
}

/// WRs that get no fault take the same paths as without injection, bursts included.
void SendQueue::post_with_injection(const ibv_send_wr* wr, uint32_t count) {
    const ibv_send_wr* first_unposted = wr;
    uint32_t unposted_count = 0;
    for (; count != 0; --count, wr = wr->next) {
        const WqeState state = inject_faults(*wr);
        if (state.status == IBV_WC_SUCCESS && !state.is_discarded) {
            ++unposted_count;
            continue;
        }
        post_chain(first_unposted, std::exchange(unposted_count, 0));
        ++posted_count_;
        post_slow_path(*wr, state);
        first_unposted = wr->next;
    }
    post_chain(first_unposted, unposted_count);
}

WqeState SendQueue::inject_faults(const ibv_send_wr& wr) {
    const ibv_wc_status status = injector_->get_injected_status(qp_.get_number());
    if (status != IBV_WC_SUCCESS || !injector_->is_port_down()) return {.status = status};
    return {.status = type_ == IBV_QPT_RC ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS,
            .is_discarded = !is_opcode_in(wr, window_opcodes)};
}

void SendQueue::post_chain(const ibv_send_wr* wr, uint32_t count) {
    while (count != 0) {
        if (count > 1 && Requester::is_burst_eligible(*wr)) count -= post_burst(wr, count);
        if (count == 0) return;
        post_wr(*wr);
        wr = wr->next;
        --count;
    }
}

/// Advances `wr` past the WRs that it posts, and returns their count.
uint32_t SendQueue::post_burst(const ibv_send_wr*& wr, uint32_t max_count) {
    if (fast_path_opcodes_ == 0 || !can_issue_now()) return 0;
    const auto [count, first_pending_ack] = requester_.send_burst(wr, max_count);
    posted_count_ += count;
    for (uint32_t i = 0; i < count; ++i, wr = wr->next) {
        WqeState state;
        state.done_bytes = state.length = wr->sg_list[0].length;
        state.sequence = first_pending_ack != 0 ? first_pending_ack + i : 0;
        complete_or_defer(*wr, state, {});
    }
    return count;
}

void SendQueue::post_wr(const ibv_send_wr& wr) {
    ++posted_count_;
    if (!is_opcode_in(wr, fast_path_opcodes_) || !can_issue_now()) [[unlikely]]
        return post_slow_path(wr, initial_wqe_state);
    if (WqeState state; requester_.try_fast_path(wr, state)) [[likely]]
        return complete_or_defer(wr, state, {});
    WqeState state;
    set_request_flags(wr, state);
    complete_or_defer(wr, state, requester_.execute(wr, state));
}

void SendQueue::set_request_flags(const ibv_send_wr& wr, WqeState& state) const {
    state.is_signaled = is_signaled(wr);
    state.is_pipelined = posted_count_ - freed_count_.load(std::memory_order_relaxed) > 1;
}

bool SendQueue::can_issue_now() const {
    return is_empty() && qp_.get_state() == IBV_QPS_RTS;
}

void SendQueue::post_slow_path(const ibv_send_wr& wr, const WqeState& initial_state) {
    if (can_issue_now()) {
        WqeState state = initial_state;
        set_request_flags(wr, state);
        return complete_or_defer(wr, state, execute(wr, state));
    }
    const bool continues_stream = is_only_queued();
    defer_wqe(wr, initial_state, false);
    if (continues_stream) continue_stream();
}

/// Issues the newest WQE without reading the ACKs, which would be a cache miss for each one.
void SendQueue::continue_stream() {
    SendWqe& wqe = deferred_wqes_.at(next_);
    wqe.is_started = requester_.is_streaming() && qp_.get_state() == IBV_QPS_RTS && !injector_ &&
                     !is_fenced(wqe.wr) && requester_.try_continue_stream(wqe.wr, wqe.state);
    if (wqe.is_started) {
        ++next_;
    } else {
        std::ignore = issue_deferred_wqes();
    }
}

void SendQueue::complete_or_defer(const ibv_send_wr& wr, const WqeState& state,
                                  IssueResult result) {
    if (result && state.sequence == 0) [[likely]]
        return complete(wr, state.length, IBV_WC_SUCCESS);
    defer_wqe(wr, state, true);
    if (!needs_retry(result)) ++next_;
}

IssueResult SendQueue::execute(const ibv_send_wr& wr, WqeState& state) {
    if (state.status != IBV_WC_SUCCESS) return issue::failed;  // injected, or timed out
    if (state.is_discarded) return {};
    if (datagrams_) return datagrams_->execute(wr, state, qp_.get_attributes().qkey);
    if (!is_opcode_in(wr, window_opcodes)) return requester_.execute(wr, state);
    if (!windows_.execute(wr, qp_.get_number())) return state.fail(IBV_WC_MW_BIND_ERR);
    return {};
}

void SendQueue::defer_wqe(const ibv_send_wr& wr, const WqeState& state, bool is_started) {
    SendWqe& wqe = deferred_wqes_.at(tail_++);
    wqe.wr = wr;
    wqe.state = state;
    set_request_flags(wr, wqe.state);
    wqe.is_started = is_started;
    if (wqe.state.is_signaled) signaled_end_ = tail_;
    if (datagrams_) {
        wqe.address_vector = *static_cast<const AddressVector*>(wr.wr.ud.ah);
        wqe.wr.wr.ud.ah = &wqe.address_vector;
    }
    const std::span sges(wr.sg_list, wr.num_sge);
    if (!is_inline(wr)) return wqe.copy_sges(sges);
    wqe.begin_inline();
    for (const ibv_sge& sge : sges) wqe.add_inline(os::to_pointer(sge.addr), sge.length);
}

void SendQueue::advance(bool busy_wait, bool may_sleep) {
    for (;; os::relax_cpu()) {
        complete_deferred_wqes();
        if (has_deferred_retry_error()) return;
        const IssueResult result = issue_deferred_wqes();
        if (!needs_retry(result)) break;
        const os::Duration waited = record_stall(result, next_);
        if (handle_timeout(result.error(), waited)) continue;
        if (busy_wait && result == issue::would_block && requester_.is_streaming() &&
            waited < 3 * QueuingPolicy::stream_timeout)
            continue;
        const bool stops_waiting = waited >= polling_peer_delay || (may_sleep && !busy_wait);
        if (stops_waiting && result == issue::would_block) request_peer_progress();
        if (waited >= polling_peer_delay || !busy_wait) break;
        if (result != issue::receiver_not_ready) continue;
        if (is_receiver_slow_) break;
        for (const os::Deadline pause(rnr_retry_pause); !pause.has_passed();) os::relax_cpu();
    }
    complete_deferred_wqes();
    if (head_ == next_) return;
    if (requester_.has_queued_requests()) return advance_queued_requests(busy_wait, may_sleep);
    if (requester_.uses_remote_srq()) request_srq_acks(busy_wait, may_sleep);
}

/// A completion waits for the responder only during a stream, and while the program polls.
void SendQueue::advance_queued_requests(bool busy_wait, bool may_sleep) {
    if (is_completion_awaited() && (may_sleep || !is_streaming())) {
        const os::Deadline deadline(busy_wait ? QueuingPolicy::stream_timeout : os::Duration());
        while (!requester_.flush_queued_requests() && !deadline.has_passed()) continue;
    } else if (!requester_.handle_queue_timeout(os::Clock::now())) {
        return;
    }
    complete_deferred_wqes();
}

/// A SEND to an SRQ is acknowledged when the peer polls; this wakes a peer that does not.
void SendQueue::request_srq_acks(bool busy_wait, bool may_sleep) {
    // A short wait saves two wake-ups, unless the peer is too busy or has no CPU.
    if (may_sleep && busy_wait && srq_spin_backoff_-- == 0) {
        for (const os::Deadline deadline(srq_ack_delay); !is_empty() && !deadline.has_passed();)
            complete_deferred_wqes();
        srq_spin_backoff_ = is_empty() ? 0 : 8;
    }
    // The stall record belongs to the first WQE that is not issued, if there is one.
    if (head_ == next_ ||
        (!may_sleep && next_ == tail_ && record_stall({}, head_) < polling_peer_delay))
        return;
    request_peer_progress();
    // An ACK whose sender did not yet see the doorbell armed has become visible by now.
    complete_deferred_wqes();
}

bool SendQueue::awaits_only_srq() const {
    if (!requester_.uses_remote_srq() || requester_.has_queued_requests() ||
        has_deferred_retry_error())
        return false;
    return next_ == tail_ || requester_.awaits_srq_reservation() ||
           (type_ == IBV_QPT_RC && stall_ && stall_->cause == issue::receiver_not_ready &&
            qp_.get_attributes().rnr_retry == infinite_rnr_retry);
}

void SendQueue::finish_queued_requests() {
    if (head_ == next_) return;
    requester_.flush_queued_requests();
    for (; head_ != next_ && requester_.is_delivered(deferred_wqes_.at(head_).state); ++head_)
        complete(deferred_wqes_.at(head_).wr, deferred_wqes_.at(head_).state.length,
                 IBV_WC_SUCCESS);
}

void SendQueue::request_peer_progress() {
    if (datagrams_) return datagrams_->request_peer_progress();
    requester_.request_peer_progress();
}

/// Returns the error that stopped it, if any.
IssueResult SendQueue::issue_deferred_wqes() {
    for (; next_ != tail_; ++next_) {
        SendWqe& wqe = deferred_wqes_.at(next_);
        if (qp_.is_flushing_sends() ||
            (head_ != next_ && deferred_wqes_.at(next_ - 1).state.status != IBV_WC_SUCCESS))
            return issue::failed;
        if (qp_.get_state() == IBV_QPS_SQD && !wqe.is_started) break;
        if (is_fenced(wqe.wr) && head_ != next_) {
            requester_.flush_queued_requests();
            return issue::would_block;
        }
        wqe.is_started = true;
        const IssueResult result = execute(wqe.wr, wqe.state);
        if (needs_retry(result)) return result;
    }
    return {};
}

void SendQueue::complete_deferred_wqes() {
    while (head_ != next_ && !qp_.is_flushing_sends()) {
        SendWqe& wqe = deferred_wqes_.at(head_);
        const AckResult ack = requester_.poll_ack(wqe.state);
        if (ack.kind == AckResult::retransmit) rewind_after_rnr_nak();
        if (ack.kind != AckResult::complete) break;
        if (ack.status == IBV_WC_RETRY_EXC_ERR && retry_error_ != DeferredRetryError::released) {
            wqe.state = {.length = wqe.state.length, .status = ack.status};
            retry_error_ = DeferredRetryError::deferred;
            return;
        }
        // Before the CQE, so that its reader finds the QP in error and the buffers unused.
        if (ack.status != IBV_WC_SUCCESS) {
            qp_.enter_send_error_state();
            requester_.cancel_pending_acks();
            has_failed_ = true;
        }
        complete(wqe.wr, wqe.state.length, ack.status);
        ++head_;
    }
    if (!is_empty()) return;
    head_ = next_ = tail_ = signaled_end_ = 0;  // reuses the entries that are in the cache
    end_stall();
}

/// The responder has discarded every message from the oldest deferred WQE on.
void SendQueue::rewind_after_rnr_nak() {
    for (uint64_t index = head_; index <= next_ && index != tail_; ++index) {
        WqeState& state = deferred_wqes_.at(index).state;
        state = {.status = state.status,
                 .is_discarded = state.is_discarded,
                 .is_signaled = state.is_signaled};
    }
    next_ = head_;
}

/// Returns how long the WQE at `index` has made no progress.
os::Duration SendQueue::record_stall(IssueResult cause, uint64_t index) {
    const auto now = os::Clock::now();
    const uint32_t done_bytes = deferred_wqes_.at(index).state.done_bytes;
    if (!stall_ || stall_->cause != cause || stall_->index != index ||
        stall_->done_bytes != done_bytes) {
        end_stall();
        stall_ = {cause, index, done_bytes, now};
    }
    return now - stall_->since;
}

void SendQueue::end_stall() {
    if (stall_ && stall_->cause == issue::would_block && datagrams_)
        datagrams_->get_wait_budget().charge(os::Clock::now() - stall_->since);
    if (stall_ && stall_->cause == issue::receiver_not_ready)
        is_receiver_slow_ = os::Clock::now() - stall_->since >= polling_peer_delay;
    stall_.reset();
}

/// Returns true if the stalled WQE has timed out, so that the next attempt fails or drops it.
bool SendQueue::handle_timeout(IssueError cause, os::Duration waited) {
    if (type_ == IBV_QPT_RC) {
        WqeState& state = deferred_wqes_.at(next_).state;
        if (const ibv_wc_status status = check_rc_timeout(cause, waited)) state.status = status;
        return cause != IssueError::would_block && state.status != IBV_WC_SUCCESS;
    }
    if (waited < get_drop_timeout(cause)) return false;
    stall_.reset();
    if (!datagrams_) return requester_.start_dropping(cause);
    datagrams_->get_wait_budget().charge(waited);
    datagrams_->start_dropping();
    return true;
}

/// Applies rnr_retry and retry_cnt as the time that those retries would take on an adapter.
ibv_wc_status SendQueue::check_rc_timeout(IssueError cause, os::Duration waited) const {
    const ibv_qp_attr& attributes = qp_.get_attributes();
    if (cause == IssueError::receiver_not_ready && attributes.rnr_retry != infinite_rnr_retry &&
        waited >= attributes.rnr_retry * get_rnr_delay(requester_.get_rnr_timer())) {
        os::log_warning(
            "QP {:#x}: QP {:#x} posted no receive within {} RNR retries; rnr_retry 7 is infinite",
            qp_.get_number(), requester_.get_remote_qp_number(), attributes.rnr_retry);
        return IBV_WC_RNR_RETRY_EXC_ERR;
    }
    if (cause == IssueError::peer_not_ready && attributes.timeout != 0 &&
        waited >= (attributes.retry_cnt + 1) * get_transport_timeout(attributes.timeout)) {
        os::log_warning(
            "QP {:#x}: QP {:#x} did not reach RTR, connected to this QP, within timeout {} and "
            "retry_cnt {}",
            qp_.get_number(), requester_.get_remote_qp_number(), attributes.timeout,
            attributes.retry_cnt);
        return IBV_WC_RETRY_EXC_ERR;
    }
    return IBV_WC_SUCCESS;
}

/// How long a UC or UD WQE stalls before it is dropped.
os::Duration SendQueue::get_drop_timeout(IssueError cause) const {
    if (cause == IssueError::peer_not_ready || (datagrams_ && datagrams_->has_credit()))
        return process_timeout;
    if (datagrams_ && datagrams_->blocks_other_destinations())
        return datagrams_->get_wait_budget().get_timeout();
    return receiver_timeout;
}

void SendQueue::complete(const ibv_send_wr& wr, uint32_t length, ibv_wc_status status) {
    ++completed_count_;
    if (status != IBV_WC_SUCCESS) qp_.get_stats().count_error(status);
    if (status == IBV_WC_SUCCESS && !is_signaled(wr)) return;
    const bool is_pushed = cq_.push(freed_count_, completed_count_, false, [&](ibv_wc& wc) {
        wc.wr_id = wr.wr_id;
        wc.status = status;
        wc.opcode = static_cast<ibv_wc_opcode>(opcode_table[wr.opcode].wc_opcode);
        wc.byte_len = length;
        wc.qp_num = qp_.get_number();
    });
    if (!is_pushed) qp_.enter_error_state(IBV_EVENT_QP_FATAL);
}

void SendQueue::send_deferred_datagrams() {
    if (!datagrams_ || next_ == tail_) return;
    datagrams_->begin_batches();
    std::ignore = issue_deferred_wqes();
    datagrams_->send_batches();
    complete_deferred_wqes();
}

void SendQueue::flush() {
    if (!std::exchange(has_failed_, false)) finish_queued_requests();
    requester_.cancel_pending_acks();
    for (; head_ != tail_; ++head_) complete(deferred_wqes_.at(head_).wr, 0, IBV_WC_WR_FLUSH_ERR);
    next_ = tail_;
    stall_.reset();
    retry_error_ = DeferredRetryError::none;
}

void SendQueue::clear() {
    requester_.flush_queued_requests();
    requester_.disconnect();
    has_failed_ = false;
    if (datagrams_) datagrams_->clear();
    cq_.purge(freed_count_);
    posted_count_ = completed_count_ = freed_count_ = 0;
    head_ = next_ = tail_ = signaled_end_ = 0;
    stall_.reset();
    retry_error_ = DeferredRetryError::none;
}

}  // namespace pinbell::verbs
