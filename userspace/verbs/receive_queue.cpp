#include "verbs/receive_queue.hpp"

#include "verbs/queue_pair.hpp"

namespace pinbell::verbs {

ReceiveQueue::ReceiveQueue(QueuePair& qp, CompletionQueue& cq, link::SharedSegment& segment,
                           const ibv_qp_cap& capacity, SharedReceiveQueue* srq)
    : qp_(qp),
      cq_(cq),
      srq_(srq),
      depth_(capacity.max_recv_wr),
      wqes_(segment, qp.get_number(), capacity.max_recv_wr,
            srq ? srq->get_sge_capacity() : capacity.max_recv_sge) {}

int ReceiveQueue::post(ibv_recv_wr* wr, ibv_recv_wr** bad_wr) {
    const std::lock_guard guard(lock_);
    const int error =
        wqes_.post_chain(wr, bad_wr, [this](auto& posted_wr) { return check_wr(posted_wr); });
    if (is_flushing_) [[unlikely]]
        flush_posted();
    return error;
}

int ReceiveQueue::check_wr(const ibv_recv_wr& wr) const {
    if (srq_)
        return qp_.reject_wr(EINVAL, "the QP uses an SRQ; post receive WRs with ibv_post_srq_recv");
    if (qp_.get_state() == IBV_QPS_RESET)
        return qp_.reject_wr(EINVAL, "receive WRs cannot be posted in the RESET state");
    if (static_cast<uint32_t>(wr.num_sge) > get_ring().sge_capacity) {
        return qp_.reject_wr(EINVAL, "num_sge is {}; max_recv_sge is {}", wr.num_sge,
                             get_ring().sge_capacity);
    }
    // Pairs with the release in CompletionQueue::pop_completions().
    if (wqes_.get_posted_count() - freed_count_.load(std::memory_order_acquire) >= depth_)
        return ENOMEM;
    return 0;
}

void ReceiveQueue::complete(const link::RecvWqe& wqe, const RecvCqe& cqe) {
    wqes_.consume_wqe();
    if (cqe.status != IBV_WC_SUCCESS) qp_.get_stats().count_error(cqe.status);
    const bool is_pushed =
        cq_.push(freed_count_, wqes_.get_consumed_count(), cqe.solicited, [&](ibv_wc& wc) {
            wc.wr_id = wqe.wr_id;
            wc.status = cqe.status;
            wc.opcode = cqe.opcode;
            wc.byte_len = cqe.length;
            wc.imm_data = cqe.immediate_data;
            wc.qp_num = qp_.get_number();
            wc.src_qp = cqe.source_qp_number;
            wc.wc_flags = cqe.flags;
            wc.slid = cqe.lid;
            wc.sl = cqe.service_level;
        });
    if (!is_pushed) qp_.enter_error_state(IBV_EVENT_QP_FATAL);
}

void ReceiveQueue::flush() {
    const std::lock_guard guard(lock_);
    if (std::exchange(is_flushing_, true)) return;
    if (srq_) srq_->remove_waiter(srq_waiter_);
    flush_posted();
    if (srq_) qp_.raise_event(IBV_EVENT_QP_LAST_WQE_REACHED);
}

void ReceiveQueue::flush_posted() {
    while (const link::RecvWqe* wqe = wqes_.peek_wqe())
        complete(*wqe, {.status = IBV_WC_WR_FLUSH_ERR});
}

void ReceiveQueue::clear() {
    const std::lock_guard guard(lock_);
    cancel_srq_reservation();
    cq_.purge(freed_count_);
    wqes_.clear();
    freed_count_ = 0;
    is_flushing_ = false;
}

}  // namespace pinbell::verbs
