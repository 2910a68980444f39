// A QP: its state, its connection, and its two work queues.
#pragma once

#include <atomic>
#include <format>
#include <memory>
#include <optional>

#include "verbs/receive_queue.hpp"
#include "verbs/request_builder.hpp"
#include "verbs/send_queue.hpp"

namespace pinbell::verbs {

class QueuePair : public Handle<QueuePair, Extensible<ibv_qp, ibv_qp_ex>> {
public:
    static constexpr const char* type_name = "queue pair";

    QueuePair(Context& owner, const ibv_qp_init_attr_ex& init_attr);
    void check_unused();
    void tear_down();
    void wait_for_event_acks();

    int post_send(ibv_send_wr* wr, ibv_send_wr** bad_wr);
    int post_all_or_none(const ibv_send_wr& first);
    /// Null unless the QP was created with send_ops_flags.
    RequestBuilder* get_builder() const { return builder_.get(); }
    int post_recv(ibv_recv_wr* wr, ibv_recv_wr** bad_wr) { return receive_queue_.post(wr, bad_wr); }
    void modify(const ibv_qp_attr& attr, int mask);
    void query(ibv_qp_attr& attr, ibv_qp_init_attr& init_attr);
    void attach_multicast(const ibv_gid& group, uint16_t lid);
    void detach_multicast(const ibv_gid& group);
    link::ByteCounters get_counters();
    /// Null unless the QP is connected to a process.
    std::shared_ptr<link::Peer> get_peer();
    const ibv_qp_cap& get_capacity() const { return init_attr_.cap; }

    /// These return once any use of an lkey that is in progress has ended.
    void wait_for_requester();
    void wait_for_datagram_delivery();

    // For PendingQpList.
    PendingQpList::Membership membership;
    bool uses_cq(const CompletionQueue& cq) const { return &cq == &send_cq_ || &cq == &recv_cq_; }
    /// Returns true if the QP has a deferred IBV_WC_RETRY_EXC_ERR.
    bool resume(ProgressSource source);
    void report_retry_error(ProgressSource source);
    void send_deferred_datagrams();

    // For the QP's work queues and responder.
    uint32_t get_number() const { return qp_number_; }
    const link::StatsSegment::QpStats& get_stats() const { return stats_; }
    ibv_qp_state get_state() const { return state_.load(std::memory_order_relaxed); }
    bool is_flushing_sends() const { return get_state() >= IBV_QPS_SQE; }
    const ibv_qp_attr& get_attributes() const { return attributes_; }
    [[gnu::noinline]] void raise_event(ibv_event_type event);
    /// May be called under any lock. make_progress() flushes the work queues later.
    [[gnu::cold, gnu::noinline]] void enter_error_state(std::optional<ibv_event_type> event = {});
    /// RC enters ERR. UC and UD enter SQE, and continue to receive.
    [[gnu::cold, gnu::noinline]] void enter_send_error_state();

    template <class... Args>
    [[gnu::cold, gnu::noinline]] int reject_wr(int error, std::format_string<Args...> cause,
                                               Args&&... arguments) const {
        os::catch_to_errno("posting", [&] {
            os::log_warning("QP {:#x}: {}", get_number(),
                            std::format(cause, std::forward<Args>(arguments)...));
        });
        return error;
    }

private:
    /// A connected QP's references to its peer, in its PDs and CQs.
    struct PeerBindings {
        PeerBindings(QueuePair& qp, const std::shared_ptr<link::Peer>& peer);
        link::Exports::ImporterRef importers[2];
        CompletionQueue::PeerSubscription subscriptions[2];
    };

    void bind_peer(uint32_t remote_qp_number);
    void enter_state(ibv_qp_state from, ibv_qp_state to);
    void open_connection();
    void open_for_datagrams();
    link::Endpoint make_endpoint() const;
    void reset();
    bool detach_responder(bool wait);
    void post_checked(const ibv_send_wr* first, uint32_t count);
    [[gnu::noinline]] void make_progress(ProgressSource source, bool busy_wait);
    [[gnu::noinline]] void continue_deferred_wqes();
    bool is_cq_armed() const { return send_cq_.is_armed() || recv_cq_.is_armed(); }
    void arm_peer_doorbell(bool is_armed);
    bool is_ud() const { return init_attr_.qp_type == IBV_QPT_UD; }
    os::BiasedLock& get_datagram_lock() const {
        return device_.get_dispatcher().get_datagram_lock(qp_number_);
    }

    Context& owner_;
    Device& device_;
    const ibv_qp_init_attr init_attr_;
    ProtectionDomain& domain_;
    CompletionQueue& send_cq_;
    CompletionQueue& recv_cq_;
    SharedReceiveQueue* const srq_;
    PdState& pd_state_;
    PdState& recv_pd_state_;  // the SRQ's, if there is one
    const std::array<RefCount::Ref, 4> refs_;

    const Dispatcher::Index index_;
    const uint32_t qp_number_;
    const link::StatsSegment::QpStats stats_;
    std::atomic<ibv_qp_state> state_{IBV_QPS_RESET};  // written under lock_, or on an error
    EventCounter event_counter_;
    ReceiveQueue receive_queue_;
    Responder responder_;
    std::unique_ptr<RequestBuilder> builder_;

    os::BiasedLock lock_;  // guards the rest; taken before the locks of peers and CQs
    link::LockAccessor accessor_{lock_};
    ActiveQps::Membership activity_{pd_state_.active_qps, *this};
    SendQueue send_queue_;
    ibv_qp_attr attributes_{};
    std::shared_ptr<link::Peer> peer_;
    std::optional<PeerBindings> peer_bindings_;  // set together with peer_
    bool is_subscribed_to_all_peers_ = false;    // UD only
    uint32_t connection_ = 0;                    // nonzero while the responder is attached
    bool was_connected_ = false;
    bool is_draining_ = false;
    bool is_doorbell_armed_ = false;
};

}  // namespace pinbell::verbs
