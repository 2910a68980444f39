// An SRQ. Each WQE moves to one QP's receive queue when a message needs it or a requester reserves
// it, and completes from there.
#pragma once

#include "link/peer.hpp"
#include "link/recv_wqe_queue.hpp"
#include "verbs/protection_domain.hpp"

namespace pinbell::verbs {

class SharedReceiveQueue : public Handle<SharedReceiveQueue, ibv_srq> {
public:
    static constexpr const char* type_name = "shared receive queue";

    /// A QP's entry in the list of those that wait for a WQE.
    struct SrqWaiter {
        /// False once the remote QP has been destroyed, has failed or has been reset.
        bool has_sender() const;

        link::RecvWqeQueue& wqes;
        std::weak_ptr<link::Peer> peer;
        uint32_t sender_qp_number = 0;
        SrqWaiter* next = nullptr;
        bool is_waiting = false;
    };

    SharedReceiveQueue(Context& owner, ProtectionDomain& domain,
                       const ibv_srq_init_attr& init_attr);
    void check_unused() const { ref_count.check_unreferenced("queue pairs"); }
    void tear_down() { owner_.get_async_events().discard(event_counter_); }
    void wait_for_event_acks() {
        event_counter_.wait_for_event_acks<ibv_srq>(*this, events_completed);
    }

    int post(ibv_recv_wr* wr, ibv_recv_wr** bad_wr);
    void modify(const ibv_srq_attr& attr, int mask);
    ibv_srq_attr query();

    /// Returns whether `waiter` now has a WQE. If not and `wait` is set, it gets one in FIFO order.
    bool assign_wqe(SrqWaiter& waiter, bool wait);
    void remove_waiter(SrqWaiter& waiter);
    /// Calls remove_waiter(), and moves the waiter's unused WQE to the tail of the SRQ.
    void reclaim_wqe(SrqWaiter& waiter);

    uint32_t get_index() const { return index_.get_value(); }
    uint32_t get_sge_capacity() const { return wqes_.get_ring().sge_capacity; }
    PdState& get_pd_state() const { return pd_state_; }

    RefCount ref_count;

private:
    uint32_t size() const { return wqes_.get_posted_count() - wqes_.get_consumed_count(); }
    int check_wr(const ibv_recv_wr& wr) const;
    [[gnu::noinline]] void serve_waiters();
    bool move_wqe(SrqWaiter& waiter);

    Context& owner_;
    PdState& pd_state_;
    RefCount::Ref domain_;
    const uint32_t depth_;
    const Dispatcher::Index index_;
    EventCounter event_counter_;

    os::BiasedLock lock_;  // guards the rest and posting to a waiter; taken after an inbound lock
    link::RecvWqeQueue wqes_;
    SrqWaiter* first_waiter_ = nullptr;
    SrqWaiter** waiter_list_tail_ = &first_waiter_;
};

}  // namespace pinbell::verbs
