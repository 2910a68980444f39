// A client's one-sided access to a server's buffers: through a mapping if their memfd can be
// opened, and otherwise by RDMA READ.
#pragma once

#include <deque>

#include "tensor/slices/buffer_mapping.hpp"
#include "tensor/slices/protocol.hpp"

namespace pinbell::tensor {

/// A byte range of a server's buffer, and its local destination.
struct ReadRange {
    uint64_t offset;
    uint64_t length;
    std::byte* destination;
};

/// Every call throws Unavailable once the server has disconnected.
class Connection {
public:
    Connection(const rendezvous::ServerUri& server, const std::string& device);

    VersionHeader read_version_header();
    /// Leases the latest version, and returns its header.
    VersionHeader acquire_lease();
    /// A normal return proves that the server was connected throughout the lease.
    void release_lease() { write_lease(no_lease); }

    /// The next three functions require a lease on the buffer's version.
    void read(const BufferDescriptor& descriptor, std::span<const ReadRange> ranges);
    /// Copies the rows `keys` of the table at `offset` to consecutive rows of `destination`.
    void read_rows(const BufferDescriptor& descriptor, uint64_t offset, uint64_t row_bytes,
                   Client::Keys keys, std::byte* destination);
    /// Throws if the buffer cannot be mapped.
    std::shared_ptr<const BufferMapping> map_view(const BufferDescriptor& descriptor) const;

private:
    struct CachedMapping {
        BufferDescriptor descriptor;
        std::unique_ptr<const BufferMapping> mapping;  // null if it cannot be mapped
    };

    struct Control {
        uint64_t lease;
        VersionHeader header;
    };

    os::UniqueFd open_buffer(const BufferDescriptor& descriptor) const;
    const std::byte* get_mapping(const BufferDescriptor& descriptor);
    void read_by_rdma(const BufferDescriptor& descriptor, std::span<const ReadRange> ranges);
    void write_lease(uint64_t value);
    void post_rdma(ibv_wr_opcode opcode, ibv_sge local, uint64_t address, uint32_t rkey);
    void wait_for_completion();
    [[noreturn]] void throw_disconnected();
    Control& get_control() const { return *static_cast<Control*>(control_.get()); }

    Device device_;
    CompletionQueue cq_{device_, PINBELL_MIN_DEPTH};
    Memory control_{sizeof(Control)};
    Region control_region_{device_, control_.get(), sizeof(Control), IBV_ACCESS_LOCAL_WRITE};
    Memory bounce_buffer_;
    Region bounce_region_;
    QueuePair qp_{device_, cq_, cq_, {.max_send_sge = 1, .max_recv_sge = 1}};
    ServerHello server_hello_{};
    uint64_t last_version_ = 0;
    bool is_disconnected_ = false;
    std::deque<CachedMapping> mapping_cache_;  // newest first
};

}  // namespace pinbell::tensor
