// A validated view of the remote QP of a connection, read from the peer's shared segment.
#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "link/segment_layout.hpp"

namespace pinbell::link {

/// A private copy of a receive WQE's scatter list.
struct RecvSgeList {
    uint32_t sge_count = 0;
    uint64_t capacity_bytes = 0;
    std::array<ibv_sge, max_sge> sges;
};

class RemoteEndpoint {
public:
    /// Returns no value unless QP `qp_number` has `type`, and is connected to `local_qp_number` on
    /// `link_id`. This is the read side of a seqlock whose sequence word is the connection id.
    static std::optional<RemoteEndpoint> find_open(const SegmentLayout& segment, uint32_t qp_number,
                                                   uint32_t local_qp_number, uint32_t link_id,
                                                   ibv_qp_type type) {
        RemoteEndpoint found(segment, segment.get_endpoint_entry(qp_number));
        const RecvWqeRing& ring = found.endpoint_.recv_ring;
        // Seqlock recheck: the entry may have been reused during the copy. Pairs with
        // SharedSegment::advance_revocation_epoch().
        std::atomic_thread_fence(std::memory_order_acquire);
        if (found.connection_ == 0 || !found.is_open() ||
            found.endpoint_.peer_qp_number != local_qp_number ||
            found.endpoint_.link_id != link_id || found.endpoint_.type != type ||
            ring.sge_capacity - 1 >= max_sge || ring.offset % alignof(RecvWqe) != 0 ||
            ring.offset + ring.get_size_bytes() > receive_heap_bytes) {
            return std::nullopt;
        }
        return found;
    }

    bool is_open() const {
        return entry_->connection.load(std::memory_order_relaxed) == connection_;
    }
    uint32_t get_connection() const { return connection_; }
    uint32_t get_domain() const { return endpoint_.domain; }
    uint32_t get_receive_domain() const { return endpoint_.receive_domain; }
    uint32_t get_first_psn() const { return endpoint_.first_psn; }
    /// Whether qp_access_flags contains `flag`. IBV_ACCESS_LOCAL_WRITE is always allowed.
    bool has_access(uint32_t flag) const {
        return ((entry_->access.load(std::memory_order_relaxed) | IBV_ACCESS_LOCAL_WRITE) & flag) !=
               0;
    }
    uint32_t get_rnr_timer() const {
        return entry_->rnr_timer.load(std::memory_order_relaxed) % 32;
    }

    bool is_establishing() const { return entry_->is_establishing.load(std::memory_order_relaxed); }
    uint32_t get_qkey() const { return entry_->qkey.load(std::memory_order_relaxed); }

    /// If true, the QP's own RQ holds only the WQEs that were reserved from the SRQ.
    bool uses_srq() const { return rq_entry_ != entry_; }
    uint32_t get_posted_count() const {
        return rq_entry_->receives_posted.load(std::memory_order_relaxed);
    }
    /// The SRQ raises its limit event when fewer WQEs than this remain.
    int32_t get_srq_limit() const { return rq_entry_->srq_limit.load(std::memory_order_relaxed); }
    /// Only an estimate, since other senders consume WQEs concurrently.
    int32_t estimate_available_wqes() const {
        const uint32_t consumed = rq_entry_->receives_consumed.load(std::memory_order_relaxed);
        return static_cast<int32_t>(get_posted_count() - consumed);
    }

    /// Call only while this QP has no message in flight.
    void sync_recv_index() {
        recv_index_ = entry_->receives_consumed.load(std::memory_order_relaxed);
    }

    /// Copies the next unused WQE's SGEs. Returns false if none is posted (receiver not ready).
    bool peek_recv_wqe(RecvSgeList& copy) const {
        const RecvWqe& wqe = get_wqe(recv_index_);
        if (!is_next_wqe(wqe)) return false;
        const uint32_t count = wqe.sge_count;
        copy.sge_count =
            count < endpoint_.recv_ring.sge_capacity ? count : endpoint_.recv_ring.sge_capacity;
        for (uint32_t i = 0; i < copy.sge_count; ++i) {
            copy.sges[i] = wqe.get_sges()[i];
            copy.capacity_bytes += copy.sges[i].length;
        }
        return true;
    }

    /// Returns the first SGE of the next unused WQE, or a zero SGE if there is none.
    ibv_sge peek_first_sge() const {
        const RecvWqe& wqe = get_wqe(recv_index_);
        if (!is_next_wqe(wqe) || wqe.sge_count == 0) return {};
        const ibv_sge copy = wqe.get_sges()[0];
        std::atomic_signal_fence(std::memory_order_seq_cst);  // forbids a second read
        return copy;
    }

    void advance_recv_index() {
        // Moves the cache misses on the next WQEs out of later sends.
        __builtin_prefetch(&get_wqe(++recv_index_));
        __builtin_prefetch(&get_wqe(recv_index_ + 4));
    }

private:
    RemoteEndpoint(const SegmentLayout& segment, const EndpointEntry& entry)
        : heap_(segment.receive_heap.data()),
          entry_(&entry),
          // Pairs with the release in SharedSegment::open_endpoint().
          connection_(entry.connection.load(std::memory_order_acquire)),
          endpoint_(entry.endpoint),
          rq_entry_(&segment.get_endpoint_entry(endpoint_.rq_index)) {}

    bool is_next_wqe(const RecvWqe& wqe) const {
        // Pairs with the release in RecvWqeQueue::post_wqe().
        return wqe.sequence.load(std::memory_order_acquire) == recv_index_ + 1;
    }

    const RecvWqe& get_wqe(uint32_t index) const {
        return *reinterpret_cast<const RecvWqe*>(heap_ + endpoint_.recv_ring.get_wqe_offset(index));
    }

    const std::byte* heap_;
    const EndpointEntry* entry_;
    uint32_t connection_;
    Endpoint endpoint_;
    const EndpointEntry* rq_entry_;
    uint32_t recv_index_ = 0;
};

}  // namespace pinbell::link
