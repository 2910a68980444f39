// The layout of a process's shared segment: its keys, QP state and receive WQEs. Peers map it
// read-only, so the owner can trust it. A peer must copy each value, validate it, then use it.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "os/liveness_futex.hpp"
#include "os/mapping.hpp"

namespace pinbell::link {

/// Increment for any change to a shared layout in this directory, or to the control messages.
constexpr uint32_t wire_version = 7;

// A QP number is a process index followed by an endpoint index. An endpoint is a QP or an SRQ.
constexpr uint32_t endpoint_bits = 14;
constexpr uint32_t endpoint_count = 1U << endpoint_bits;
/// Excludes the last index, since QP number 0xffffff means multicast.
constexpr uint32_t process_index_limit = (1U << (24 - endpoint_bits)) - 1;

constexpr uint32_t get_process_index(uint32_t qp_number) {
    return qp_number >> endpoint_bits;
}

/// Also accepts a connection id, which is a generation count followed by an endpoint index.
constexpr uint32_t get_endpoint_index(uint32_t qp_number) {
    return qp_number % endpoint_count;
}

constexpr uint32_t max_connection = UINT32_MAX >> 2;  // a hazard uses the top two bits

// A key is an index into the key table followed by a generation count.
constexpr uint32_t generation_bits = 12;
constexpr uint32_t key_count = 1U << (32 - generation_bits);
/// The bits of a memory window's rkey that the program chooses.
constexpr uint32_t window_tag_mask = 0xff;

/// Private access flag: the key is valid as an lkey. Set for regions, clear for windows.
constexpr uint32_t access_lkey_valid = 1U << 19;
/// Private access flag: the region's address may be used without a page check. Clear for a dma-buf,
/// and for a region whose pages have changed; see LocalAccess and region_monitor.hpp.
constexpr uint32_t access_direct = 1U << 18;
/// Private access flag: the rest of the region's last page is unused, and is pinned with it.
constexpr uint32_t access_page_padded = 1U << 17;
/// In the optional range of ibv_access_flags: export the region's file instead of pinning it.
constexpr uint32_t access_share_file = 1U << 29;
constexpr uint32_t access_receive_buffer = access_lkey_valid | IBV_ACCESS_LOCAL_WRITE;

constexpr uint32_t max_sge = 16;
constexpr uint64_t receive_heap_bytes = 1ULL << 30;

enum class ExportKind : uint16_t {
    none,
    dma_buffer,  // only the owner accesses it; `export_id` is the descriptor
    file,
    pinned,
};

struct Region {
    uint32_t domain;
    uint32_t access;  // ibv_access_flags
    uint64_t iova;
    uint64_t length;
    uint64_t address;  // virtual address in the owner
    ExportKind export_kind;
    uint16_t bound_endpoint;  // index + 1 of the only endpoint that may use it, or 0 for any
    uint32_t export_id;
    uint64_t export_offset;

    /// The region monitor changes access_direct while other threads read it.
    uint32_t load_access() const { return __atomic_load_n(&access, __ATOMIC_RELAXED); }
    /// Includes the remote flags: peers choose the mapping's protection from this, and a corrupt
    /// entry may lack IBV_ACCESS_LOCAL_WRITE.
    bool is_writable() const {
        return (load_access() &
                (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
    }
    bool is_direct() const { return (load_access() & access_direct) != 0; }
    bool is_exported() const { return export_kind >= ExportKind::file; }
    uint64_t get_pinned_bytes() const {
        return (load_access() & access_page_padded) != 0
                   ? os::round_up(length, os::get_page_bytes())
                   : length;
    }
};

struct alignas(64) KeyEntry {
    std::atomic<uint32_t> key;          // the valid rkey, or 0; the seqlock word for `region`
    std::atomic<uint32_t> local_key;    // stays valid until queued messages are delivered
    std::atomic<uint32_t> dereg_count;  // regions deregistered from this entry
    Region region;
};
static_assert(sizeof(KeyEntry) == 64);

/// A receive WQE. `sge_count` ibv_sge entries follow it.
struct RecvWqe {
    std::atomic<uint32_t> sequence;  // the WQE's index in the queue, plus one
    uint32_t sge_count;
    uint64_t wr_id;

    ibv_sge* get_sges() { return reinterpret_cast<ibv_sge*>(this + 1); }
    const ibv_sge* get_sges() const { return reinterpret_cast<const ibv_sge*>(this + 1); }

    /// Only for the owner, which can trust `sge_count`.
    uint64_t get_capacity_bytes() const {
        uint64_t bytes = 0;
        for (uint32_t i = 0; i < sge_count; ++i) bytes += get_sges()[i].length;
        return bytes;
    }
};

/// The location of a receive queue's WQEs in SegmentLayout::receive_heap.
struct RecvWqeRing {
    uint32_t offset;
    uint32_t mask;
    uint32_t sge_capacity;

    uint64_t get_stride_bytes() const {
        return sizeof(RecvWqe) + uint64_t{sge_capacity} * sizeof(ibv_sge);
    }
    uint64_t get_size_bytes() const { return (uint64_t{mask} + 1) * get_stride_bytes(); }
    uint64_t get_wqe_offset(uint32_t index) const {
        return offset + (index & mask) * get_stride_bytes();
    }
};

/// The attributes that are constant while a connection is open.
struct Endpoint {
    uint32_t peer_qp_number;  // 0 for a UD QP
    uint32_t link_id;         // the owner's id of the link to the peer; 0 for a UD QP
    uint32_t type;            // ibv_qp_type
    uint32_t domain;
    uint32_t receive_domain;
    uint32_t first_psn;  // no_psn if the QP has been connected before
    uint32_t rq_index;   // the endpoint whose queue holds the receive WQEs: this one, or an SRQ
    RecvWqeRing recv_ring;
};
constexpr uint32_t no_psn = ~0U;

struct EndpointEntry {
    alignas(64) std::atomic<uint32_t> connection;  // 0 if closed; the seqlock word for `endpoint`
    std::atomic<uint32_t> access;
    std::atomic<uint32_t> rnr_timer;
    std::atomic<uint32_t> qkey;
    std::atomic<uint16_t> srq_limit;
    std::atomic<bool> is_establishing;  // in RTR, where the first request raises an event
    Endpoint endpoint;
    std::atomic<uint16_t> arm_word_index;  // of the QP's receive CQ

    alignas(64) std::atomic<uint32_t> receives_consumed;
    std::atomic<uint32_t> receives_posted;
};
static_assert(sizeof(EndpointEntry) == 128);

struct SegmentLayout {
    /// Incremented whenever a key is revoked or a connection is closed.
    alignas(4096) std::atomic<uint32_t> revocation_epoch;
    os::LivenessFutex liveness;
    uint8_t accepts_queued_requests;
    alignas(4096) std::array<EndpointEntry, endpoint_count> endpoints;
    std::array<KeyEntry, key_count> keys;
    std::array<std::byte, receive_heap_bytes> receive_heap;

    const KeyEntry& get_key_entry(uint32_t key) const { return keys[key >> generation_bits]; }
    const EndpointEntry& get_endpoint_entry(uint32_t qp_number) const {
        return endpoints[get_endpoint_index(qp_number)];
    }
};

}  // namespace pinbell::link
