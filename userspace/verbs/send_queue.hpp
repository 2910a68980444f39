// A QP's send queue. Most WRs complete inside the post call and are never stored; the others are
// deferred here as WQEs, in order.
#pragma once

#include "verbs/completion_queue.hpp"
#include "verbs/datagram_sender.hpp"
#include "verbs/requester.hpp"
#include "verbs/send_wqe_ring.hpp"

namespace pinbell::verbs {

/// Guarded by the QP's lock.
class SendQueue {
public:
    SendQueue(QueuePair& qp, Device& device, PdState& pd_state, CompletionQueue& cq,
              const ibv_qp_init_attr& attributes);

    Requester& get_requester() { return requester_; }

    /// Returns 0 if `wr` may be posted after `preceding_count` unposted WRs, or else an errno.
    int check_wr(const ibv_send_wr& wr, uint32_t preceding_count) const;
    /// Posts the first `count` WRs of a chain, which have passed check_wr().
    void post(const ibv_send_wr* wr, uint32_t count);

    /// Issues and completes deferred WQEs. With `busy_wait` it spins while the peer makes progress,
    /// which saves both sides a system call. `may_sleep` means that no poll need follow.
    void advance(bool busy_wait, bool may_sleep);
    /// Whether the last post issued a queued request, and advance() can wait for a poll.
    bool can_skip_advance(bool may_sleep) const {
        return is_only_queued() && (!is_completion_awaited() || (!may_sleep && is_streaming()));
    }
    /// Whether only a doorbell or the timer would continue the deferred WQEs of a sleeping program.
    bool needs_doorbell() const {
        return !is_empty() && (!is_only_queued() || is_completion_awaited());
    }
    /// After advance() with `may_sleep`: whether the WQEs wait only for an SRQ, whose process has
    /// been woken and will ring the doorbell.
    bool awaits_only_srq() const;
    /// UD: sends the deferred WQEs now, without waiting for their receivers.
    void send_deferred_datagrams();
    void flush();
    void clear();

    /// Whether the oldest WQE has failed with IBV_WC_RETRY_EXC_ERR. Its CQE waits for
    /// release_retry_error(); see PendingQpList::report_retry_errors().
    bool has_deferred_retry_error() const { return retry_error_ == DeferredRetryError::deferred; }
    void release_retry_error() { retry_error_ = DeferredRetryError::released; }

    bool is_empty() const { return head_ == tail_; }
    /// Whether any WQE has started and not completed.
    bool is_active() const {
        return head_ != next_ || (next_ != tail_ && deferred_wqes_.at(next_).is_started);
    }

private:
    using SendWqe = SendWqeRing::Entry;

    enum class DeferredRetryError : uint8_t { none, deferred, released };

    /// Why the WQE at `index` makes no progress, and since when.
    struct Stall {
        IssueResult cause;  // success stands for an outstanding ACK
        uint64_t index;
        uint32_t done_bytes;
        os::Clock::time_point since;
    };

    [[gnu::noinline]] int check_slow_path_wr(const ibv_send_wr& wr) const;
    [[gnu::noinline]] void post_with_injection(const ibv_send_wr* wr, uint32_t count);
    WqeState inject_faults(const ibv_send_wr& wr);
    void post_chain(const ibv_send_wr* wr, uint32_t count);
    void post_wr(const ibv_send_wr& wr);
    [[gnu::hot, gnu::noinline, gnu::flatten]] uint32_t post_burst(const ibv_send_wr*& wr,
                                                                  uint32_t max_count);
    [[gnu::noinline]] void post_slow_path(const ibv_send_wr& wr, const WqeState& initial_state);
    void complete_or_defer(const ibv_send_wr& wr, const WqeState& state, IssueResult result);
    [[gnu::noinline]] IssueResult execute(const ibv_send_wr& wr, WqeState& state);
    [[gnu::noinline]] void defer_wqe(const ibv_send_wr& wr, const WqeState& state, bool is_started);
    bool can_issue_now() const;
    void continue_stream();
    /// Whether every deferred WQE is issued, and the last is a queued request.
    bool is_only_queued() const {
        return !is_empty() && next_ == tail_ && deferred_wqes_.at(tail_ - 1).state.is_queued &&
               deferred_wqes_.at(tail_ - 1).state.status == IBV_WC_SUCCESS;
    }
    bool is_signaled(const ibv_send_wr& wr) const {
        return signals_all_ || (wr.send_flags & IBV_SEND_SIGNALED) != 0;
    }
    bool is_completion_awaited() const { return head_ < signaled_end_; }
    bool is_streaming() const {
        return requester_.is_streaming() && deferred_wqes_.at(tail_ - 1).state.is_pipelined;
    }
    void set_request_flags(const ibv_send_wr& wr, WqeState& state) const;
    void advance_queued_requests(bool busy_wait, bool may_sleep);
    /// Completes the queued requests, which an adapter would have finished by now.
    void finish_queued_requests();
    void request_srq_acks(bool busy_wait, bool may_sleep);
    IssueResult issue_deferred_wqes();
    void complete_deferred_wqes();
    void rewind_after_rnr_nak();
    os::Duration record_stall(IssueResult cause, uint64_t index);
    void end_stall();
    bool handle_timeout(IssueError cause, os::Duration waited);
    ibv_wc_status check_rc_timeout(IssueError cause, os::Duration waited) const;
    os::Duration get_drop_timeout(IssueError cause) const;
    void request_peer_progress();
    void complete(const ibv_send_wr& wr, uint32_t length, ibv_wc_status status);

    QueuePair& qp_;
    CompletionQueue& cq_;
    WindowTable& windows_;
    Injector* const injector_;
    const ibv_qp_cap capacity_;
    const ibv_qp_type type_;
    const uint32_t fast_path_opcodes_;  // those that go directly to the requester
    const bool signals_all_;
    Requester requester_;
    const std::unique_ptr<DatagramSender> datagrams_;  // replaces the requester for UD
    const SendWqeRing deferred_wqes_;

    uint32_t posted_count_ = 0;
    uint32_t completed_count_ = 0;
    FreedWqeCount freed_count_{0};
    uint64_t head_ = 0;  // the oldest deferred WQE
    uint64_t next_ = 0;  // the first WQE that is not issued
    uint64_t tail_ = 0;
    uint64_t signaled_end_ = 0;  // the index after the last signaled WQE
    std::optional<Stall> stall_;
    DeferredRetryError retry_error_ = DeferredRetryError::none;
    uint8_t srq_spin_backoff_ = 0;   // SENDs to an SRQ that will not spin for their ACK
    bool has_failed_ = false;        // a WQE has, so all later ones must be flushed
    bool is_receiver_slow_ = false;  // so busy-waiting for a receive WQE is useless
};

}  // namespace pinbell::verbs
