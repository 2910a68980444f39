// The owner's side of the shared segment: allocates, publishes and revokes keys and connections.
#pragma once

#include <deque>
#include <mutex>

#include "link/range_allocator.hpp"
#include "link/segment_layout.hpp"
#include "os/mapping.hpp"

namespace pinbell::link {

class SharedSegment {
public:
    SharedSegment();

    SegmentLayout& get_layout() const { return *mapping_.as<SegmentLayout>(); }
    KeyEntry& get_key_entry(uint32_t key) const {
        return get_layout().keys[key >> generation_bits];
    }
    const os::Descriptor& get_file() const { return file_; }

    /// A key is reused only after 2^32 other keys.
    uint32_t allocate_key();
    /// Returns the first of the keys that differ only in window_tag_mask. Pass the last one to
    /// free_key().
    uint32_t allocate_window_keys();
    /// `key` must be new or revoked, and its entry must already hold the region.
    void publish_key(uint32_t key);
    /// Revokes the rkey: peers can start no new access. The lkey stays valid.
    void revoke_remote_key(uint32_t key);
    void restore_remote_key(uint32_t key);
    /// Revokes the lkey.
    void revoke_local_key(uint32_t key);
    /// Discards pending READ and atomic responses that target `key`.
    void cancel_responses(uint32_t key);
    void free_key(uint32_t key);

    /// Returns the new connection id.
    uint32_t open_endpoint(uint32_t qp_number, const Endpoint& endpoint);
    void close_endpoint(uint32_t qp_number);
    EndpointEntry& get_endpoint_entry(uint32_t qp_number) const {
        return get_layout().endpoints[get_endpoint_index(qp_number)];
    }

    /// The ring's memory is zero, and must be zero again when it is freed.
    RecvWqeRing allocate_recv_ring(uint32_t depth, uint32_t sge_capacity);
    void free_recv_ring(const RecvWqeRing& ring);

private:
    void advance_revocation_epoch() const;

    os::Descriptor file_;
    os::Mapping mapping_;

    std::mutex lock_;                 // guards the members below
    std::deque<uint32_t> free_keys_;  // each free entry's next key; wrapped entries are last
    uint32_t next_unused_index_ = 1;
    uint32_t connection_generation_ = 0;
    RangeAllocator receive_heap_{receive_heap_bytes};
};

}  // namespace pinbell::link
