// The owner's side of an RQ or SRQ. Its receive WQEs lie in the shared segment, for senders to
// read.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>

#include "link/shared_segment.hpp"
#include "os/cpu.hpp"

namespace pinbell::link {

/// At most one thread may post, and one may consume, at a time.
class RecvWqeQueue {
public:
    RecvWqeQueue(SharedSegment& segment, uint32_t qp_number, uint32_t depth, uint32_t sge_capacity)
        : segment_(segment),
          heap_(segment.get_layout().receive_heap.data()),
          ring_(segment.allocate_recv_ring(depth, sge_capacity)),
          entry_(segment.get_endpoint_entry(qp_number)) {}

    ~RecvWqeQueue() {
        clear();
        segment_.free_recv_ring(ring_);
    }

    RecvWqeQueue(const RecvWqeQueue&) = delete;
    RecvWqeQueue& operator=(const RecvWqeQueue&) = delete;

    const RecvWqeRing& get_ring() const { return ring_; }
    uint32_t get_posted_count() const { return static_cast<uint32_t>(posted_count_); }
    uint32_t get_consumed_count() const {
        return entry_.receives_consumed.load(std::memory_order_relaxed);
    }

    uint32_t get_srq_limit() const { return entry_.srq_limit.load(std::memory_order_relaxed); }
    void set_srq_limit(uint32_t limit) { entry_.srq_limit.store(limit, std::memory_order_relaxed); }

    void post_wqe(uint64_t wr_id, std::span<const ibv_sge> sges) {
        RecvWqe& wqe = get_wqe(get_posted_count());
        wqe.wr_id = wr_id;
        wqe.sge_count = sges.size();
        for (size_t i = 0; i < sges.size(); ++i) wqe.get_sges()[i] = sges[i];
        // Publishes the WQE; pairs with the acquires in peek_wqe() and
        // RemoteEndpoint::is_next_wqe().
        wqe.sequence.store(static_cast<uint32_t>(++posted_count_), std::memory_order_release);
        entry_.receives_posted.store(get_posted_count(), std::memory_order_relaxed);
        // The sender read that cache line in the previous pass. Acquiring it early keeps it from
        // stalling a later post's stores, and the stores of a reply behind them.
        os::prefetch_for_write(&get_wqe(get_posted_count() + 16));
    }

    /// Posts the list `wr`. Stops at the first request for which `check` returns an errno, and
    /// returns that errno.
    template <class Check>
    int post_chain(ibv_recv_wr* wr, ibv_recv_wr** bad_wr, Check check) {
        for (; wr; wr = wr->next) {
            if (const int error = check(*wr)) [[unlikely]] {
                *bad_wr = wr;
                return error;
            }
            post_wqe(wr->wr_id, {wr->sg_list, static_cast<size_t>(wr->num_sge)});
        }
        return 0;
    }

    /// Returns the oldest WQE, or null if the queue is empty.
    const RecvWqe* peek_wqe() const {
        const RecvWqe& wqe = get_wqe(get_consumed_count());
        return wqe.sequence.load(std::memory_order_acquire) == get_consumed_count() + 1 ? &wqe
                                                                                        : nullptr;
    }

    void consume_wqe() {
        entry_.receives_consumed.store(get_consumed_count() + 1, std::memory_order_relaxed);
    }

    void clear() {
        std::memset(heap_ + ring_.offset, 0,
                    std::min(posted_count_ * ring_.get_stride_bytes(), ring_.get_size_bytes()));
        posted_count_ = 0;
        set_srq_limit(0);
        entry_.receives_consumed.store(0, std::memory_order_relaxed);
        entry_.receives_posted.store(0, std::memory_order_relaxed);
    }

private:
    RecvWqe& get_wqe(uint32_t index) const {
        return *reinterpret_cast<RecvWqe*>(heap_ + ring_.get_wqe_offset(index));
    }

    SharedSegment& segment_;
    std::byte* heap_;
    const RecvWqeRing ring_;
    uint64_t posted_count_ = 0;
    EndpointEntry& entry_;
};

}  // namespace pinbell::link
