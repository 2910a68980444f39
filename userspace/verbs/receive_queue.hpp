// A QP's receive queue. It holds posted WQEs, or those that its SRQ has assigned to it.
#pragma once

#include "verbs/completion_queue.hpp"
#include "verbs/shared_receive_queue.hpp"

namespace pinbell::verbs {

/// The fields of a receive CQE that depend on the message.
struct RecvCqe {
    ibv_wc_status status = IBV_WC_SUCCESS;
    ibv_wc_opcode opcode = IBV_WC_RECV;
    uint32_t length = 0;
    __be32 immediate_data = 0;
    unsigned flags = 0;  // ibv_wc_flags
    uint32_t source_qp_number = 0;
    uint16_t lid = 0;
    uint8_t service_level = 0;
    bool solicited = false;
};

class ReceiveQueue {
public:
    /// `srq` may be null.
    ReceiveQueue(QueuePair& qp, CompletionQueue& cq, link::SharedSegment& segment,
                 const ibv_qp_cap& capacity, SharedReceiveQueue* srq);

    const link::RecvWqeRing& get_ring() const { return wqes_.get_ring(); }
    void set_single_threaded() { lock_.set_single_threaded(); }

    int post(ibv_recv_wr* wr, ibv_recv_wr** bad_wr);

    /// For the responder. Returns the WQE for the next message, or null.
    const link::RecvWqe* peek_wqe() {
        const link::RecvWqe* wqe = wqes_.peek_wqe();
        return wqe || !srq_ || !srq_->assign_wqe(srq_waiter_, false) ? wqe : wqes_.peek_wqe();
    }
    /// Makes the SRQ assign a WQE, now or when one is posted. The request may outlive its sender.
    void reserve_srq_wqe() {
        if (srq_ && srq_waiter_.has_sender()) srq_->assign_wqe(srq_waiter_, true);
    }
    /// Returns an assigned, unused WQE to the SRQ.
    void cancel_srq_reservation() {
        if (srq_) srq_->reclaim_wqe(srq_waiter_);
    }
    void complete(const link::RecvWqe& wqe, const RecvCqe& cqe);

    /// These require the responder to be detached. From flush() until clear(), every WQE is
    /// flushed.
    void connect(const std::shared_ptr<link::Peer>& peer, uint32_t sender_qp_number) {
        srq_waiter_.peer = peer;
        srq_waiter_.sender_qp_number = sender_qp_number;
    }
    void flush();
    void clear();

private:
    int check_wr(const ibv_recv_wr& wr) const;
    [[gnu::noinline]] void flush_posted();

    QueuePair& qp_;
    CompletionQueue& cq_;
    SharedReceiveQueue* const srq_;
    const uint32_t depth_;
    FreedWqeCount freed_count_{0};
    os::BiasedLock lock_;  // guards posting, and is_flushing_
    link::RecvWqeQueue wqes_;
    SharedReceiveQueue::SrqWaiter srq_waiter_{wqes_};
    bool is_flushing_ = false;
};

}  // namespace pinbell::verbs
