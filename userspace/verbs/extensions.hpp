// What the device provides beyond the verbs API. api/ and cm/ see only this table and the verbs
// table of entry_points.hpp. Unlike those entry points, these functions throw os::Error.
#pragma once

#include <pinbell/pinbell.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

namespace pinbell::verbs {

class PeerMapping;

/// A part of a memory region of a QP's peer.
struct PeerRange {
    uint32_t rkey;
    uint64_t address;
    uint64_t length_bytes;
};

struct PeerMappingView {
    std::span<std::byte> bytes;  // maps scratch memory after revocation
    bool is_writable;
};

struct Extensions {
    uint8_t port_number;
    uint8_t max_reads_in_flight;

    // client_workarounds.hpp gives the reason for each.
    std::chrono::milliseconds qperf_listen_timeout;
    std::chrono::milliseconds libfabric_disconnect_delay;

    /// Zeroed, page-aligned memory that peers can map.
    std::byte* (*allocate_shareable)(uint64_t length_bytes);
    void (*free_shareable)(std::byte* memory);

    /// The result's `size` is 0.
    pinbell_counters (*get_counters)(ibv_qp* qp);
    bool (*has_completions)(ibv_cq* cq);

    PeerMapping* (*create_peer_mapping)(ibv_qp* qp, PeerRange range);
    void (*destroy_peer_mapping)(PeerMapping* mapping);
    PeerMappingView (*get_mapping_view)(const PeerMapping& mapping);
    /// If it returns false, all earlier accesses have reached the peer's memory.
    bool (*is_mapping_revoked)(const PeerMapping& mapping);
    /// Copies with the byte ordering of an RDMA WRITE.
    void (*copy_in_order)(std::byte* destination, const std::byte* source, size_t length_bytes);
    /// Returns a descriptor that the caller owns, and the range's offset in its file.
    std::pair<int, uint64_t> (*open_peer_file)(ibv_qp* qp, PeerRange range);
};

extern const Extensions extensions;

}  // namespace pinbell::verbs
