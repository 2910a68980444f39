#include "verbs/shared_receive_queue.hpp"

#include "verbs/limits.hpp"

namespace pinbell::verbs {
namespace {

uint32_t validate_depth(const ibv_srq_attr& attr) {
    if (attr.max_wr == 0) os::throw_error(EINVAL, "max_wr is 0; expected 1 to {}", max_queue_depth);
    check_limit("max_wr", attr.max_wr, max_queue_depth);
    check_limit("max_sge", attr.max_sge, max_sge);
    return attr.max_wr;
}

}  // namespace

SharedReceiveQueue::SharedReceiveQueue(Context& owner, ProtectionDomain& domain,
                                       const ibv_srq_init_attr& init_attr)
    : owner_(owner),
      pd_state_(domain.get_pd_state()),
      domain_(&domain.ref_count),
      depth_(validate_depth(init_attr.attr)),
      index_(owner.get_device().get_dispatcher()),
      wqes_(owner.get_device().get_process().get_segment(), get_index(), depth_,
            std::max(init_attr.attr.max_sge, 1U)) {
    if (domain.is_single_threaded()) lock_.set_single_threaded();
    context = &owner.context;
    srq_context = init_attr.srq_context;
    pd = &domain;
}

int SharedReceiveQueue::post(ibv_recv_wr* wr, ibv_recv_wr** bad_wr) {
    const std::lock_guard guard(lock_);
    const int error =
        wqes_.post_chain(wr, bad_wr, [this](auto& posted_wr) { return check_wr(posted_wr); });
    if (first_waiter_) [[unlikely]]
        serve_waiters();
    return error;
}

void SharedReceiveQueue::serve_waiters() {
    while (first_waiter_ && (!first_waiter_->has_sender() || move_wqe(*first_waiter_))) {
        // Orders the WQE before the test of the sender's doorbell.
        link::RemoteDoorbell::fence_before_ring();
        if (const auto peer = first_waiter_->peer.lock()) peer->report_progress();
        first_waiter_->is_waiting = false;
        first_waiter_ = first_waiter_->next;
        if (!first_waiter_) waiter_list_tail_ = &first_waiter_;
    }
}

bool SharedReceiveQueue::SrqWaiter::has_sender() const {
    const auto process = peer.lock();
    if (!process || process->is_dead()) return false;
    const link::TxChannel* tx_channel = process->get_tx_channel();
    return !tx_channel ||
           tx_channel->get_segment().get_endpoint_entry(sender_qp_number).connection != 0;
}

int SharedReceiveQueue::check_wr(const ibv_recv_wr& wr) const {
    if (static_cast<uint32_t>(wr.num_sge) > get_sge_capacity()) [[unlikely]] {
        os::log_warning("num_sge is {}; the SRQ's max_sge is {}", wr.num_sge, get_sge_capacity());
        return EINVAL;
    }
    return size() < depth_ ? 0 : ENOMEM;
}

bool SharedReceiveQueue::assign_wqe(SrqWaiter& waiter, bool wait) {
    const std::lock_guard guard(lock_);
    if (waiter.wqes.peek_wqe() || move_wqe(waiter)) return true;
    if (wait && !std::exchange(waiter.is_waiting, true)) {
        waiter.next = nullptr;
        *std::exchange(waiter_list_tail_, &waiter.next) = &waiter;
    }
    return false;
}

bool SharedReceiveQueue::move_wqe(SrqWaiter& waiter) {
    const link::RecvWqe* wqe = wqes_.peek_wqe();
    if (!wqe) return false;
    waiter.wqes.post_wqe(wqe->wr_id, {wqe->get_sges(), wqe->sge_count});
    wqes_.consume_wqe();
    if (size() < wqes_.get_srq_limit()) [[unlikely]] {
        wqes_.set_srq_limit(0);
        owner_.get_async_events().push(
            {.element = {.srq = this}, .event_type = IBV_EVENT_SRQ_LIMIT_REACHED}, event_counter_);
    }
    return true;
}

void SharedReceiveQueue::remove_waiter(SrqWaiter& waiter) {
    const std::lock_guard guard(lock_);
    if (!std::exchange(waiter.is_waiting, false)) return;
    SrqWaiter** cursor = &first_waiter_;
    while (*cursor != &waiter) cursor = &(*cursor)->next;
    *cursor = waiter.next;
    if (!waiter.next) waiter_list_tail_ = cursor;
}

void SharedReceiveQueue::reclaim_wqe(SrqWaiter& waiter) {
    remove_waiter(waiter);
    const std::lock_guard guard(lock_);
    const link::RecvWqe* wqe = waiter.wqes.peek_wqe();
    // The ring has spare slots, in case the application has refilled the SRQ meanwhile.
    if (!wqe || size() > wqes_.get_ring().mask) return;
    wqes_.post_wqe(wqe->wr_id, {wqe->get_sges(), wqe->sge_count});
    waiter.wqes.consume_wqe();
    serve_waiters();
}

void SharedReceiveQueue::modify(const ibv_srq_attr& attr, int mask) {
    if ((mask & IBV_SRQ_MAX_WR) != 0)
        os::throw_error(EOPNOTSUPP, "pinbell0 does not resize shared receive queues");
    if ((mask & ~IBV_SRQ_LIMIT) != 0)
        os::throw_error(EINVAL, "srq_attr_mask is {:#x}; expected IBV_SRQ_LIMIT or 0", mask);
    if (mask == 0) return;
    check_limit("srq_limit", attr.srq_limit, depth_);
    const std::lock_guard guard(lock_);
    wqes_.set_srq_limit(attr.srq_limit);
}

ibv_srq_attr SharedReceiveQueue::query() {
    const std::lock_guard guard(lock_);
    return {depth_, get_sge_capacity(), wqes_.get_srq_limit()};
}

}  // namespace pinbell::verbs
