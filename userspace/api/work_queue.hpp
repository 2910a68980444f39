// The send or receive queue of a QP. A device may accept only a prefix of a chain; the remainder is
// kept in an overflow list, and posted when polling has freed slots.
#pragma once

#include <deque>

#include "api/batch.hpp"
#include "api/completion_queue.hpp"

namespace pinbell::api {

template <class Request>
class WorkQueue {
public:
    WorkQueue(QueuePair& qp, CompletionQueue& cq) : qp_(qp), cq_(cq.shared_from_this()) {}

    CompletionQueue& get_cq() const { return *cq_; }

    /// Accepts all of a validated chain, or returns false and accepts none if the queue is full.
    bool post(Request* first);

    /// Reserves capacity for a batch that is pending on a stream. Returns false if there is none.
    bool reserve(uint32_t count, uint32_t depth);
    void unreserve(uint32_t count);
    /// Posts a batch for which reserve() has succeeded.
    void post_reserved(Batch<Request> batch);

private:
    using Guard = std::unique_lock<std::mutex>;

    /// Returns the first work request that did not fit, or null.
    Request* post_to_device(Request* first);
    [[gnu::noinline]] bool lock_and_drain();
    [[gnu::noinline]] void defer_requests(Request* unposted);
    void enqueue_overflow(Batch<Request> batch, Guard& guard);
    bool drain_overflow();

    QueuePair& qp_;
    const std::shared_ptr<CompletionQueue> cq_;
    // The QP's lock guards these.
    std::deque<Batch<Request>> overflow_;
    std::atomic<bool> has_overflow_{false};
    bool is_registered_ = false;   // with the completion queue
    uint32_t reserved_count_ = 0;  // by streams, and in the overflow
};

extern template class WorkQueue<ibv_send_wr>;
extern template class WorkQueue<ibv_recv_wr>;

}  // namespace pinbell::api
