// The data that a server exposes, which clients read with one-sided operations.
//
// A client writes a version number into its lease word, and then reads the version header. If that
// version is still the latest, the server does not reuse its buffers until the lease changes,
// because the server writes the header first and reads the leases afterwards.
#pragma once

#include <pinbell/pinbell.hpp>
#include <pinbell/tensor/slices.hpp>

#include "rendezvous/server_uri.hpp"
#include "tensor/crc32c.hpp"

namespace pinbell::tensor {

constexpr uint64_t protocol_version = 1;

struct BufferDescriptor {
    uint64_t buffer_id;
    pinbell_region region;
};

struct VersionHeader {
    uint64_t version;
    BufferDescriptor tensors;
    BufferDescriptor index;  // the tensor index, the slice offsets, the slices
    uint64_t index_bytes;
    uint64_t index_id;  // changes only when the tensor index changes
    uint64_t checksum;  // detects a torn read

    uint64_t compute_checksum() const {
        return Crc32c()
            .update(std::as_bytes(std::span(this, 1)).first(offsetof(VersionHeader, checksum)))
            .get_value();
    }
};

constexpr uint64_t no_lease = 0;
/// Extends a lease to all later versions, so that a fast publisher cannot starve a client.
constexpr uint64_t lease_later_versions = 1ULL << 63;

inline bool is_version_leased(uint64_t lease, uint64_t version) {
    return lease == version ||
           ((lease & lease_later_versions) != 0 && (lease & ~lease_later_versions) <= version);
}

/// The server's handshake message.
struct ServerHello {
    uint64_t protocol;
    pinbell_region header;
    pinbell_region lease;
};

struct TensorIndex {
    struct Item {
        Spec spec;
        uint64_t offset;
        uint64_t length;
    };

    /// Throws Unavailable unless `text` is well formed and every tensor lies within `buffer_bytes`.
    static TensorIndex parse(std::string_view text, uint64_t buffer_bytes);
    std::string to_json() const;

    std::map<std::string, Item> items;
    std::optional<uint64_t> max_key;
    bool has_selector = false;
};

}  // namespace pinbell::tensor
