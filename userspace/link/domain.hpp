// The memory regions of a protection domain: registration, export to peers and key revocation.
#pragma once

#include <functional>

#include "link/exports.hpp"

namespace pinbell::link {

/// The parameters of a memory registration.
struct Registration {
    uint64_t address;
    uint64_t length;
    uint64_t iova;
    uint32_t access;
    int dma_buffer = -1;  // the dma-buf descriptor behind the mapping, or -1
};

/// Blocks until the posts and deliveries in progress in this process have finished.
using LocalQuiescenceWait = std::function<void()>;

/// Every method except get_id() and revoke_window() requires the caller's lock.
class Domain {
public:
    explicit Domain(LocalProcess& process)
        : process_(process), id_(process.allocate_id()), exports_(process) {}

    uint32_t get_id() const { return id_; }
    Exports& get_exports() { return exports_; }

    /// Returns the key, which is both the lkey and the rkey.
    uint32_t add_region(const Registration& registration);

    /// These three revoke `key`; nothing accesses its old memory after they return. If a peer is
    /// stopped during a copy, they throw EBUSY and change nothing.
    void remove_region(uint32_t key, const LocalQuiescenceWait& wait_for_local_users);
    void replace_region(uint32_t key, Domain& new_domain, const Registration& registration,
                        const LocalQuiescenceWait& wait_for_local_users);
    void revoke_window(uint32_t key);

private:
    Region make_region(const Registration& registration);
    void publish_region(uint32_t key, const Region& region);
    void export_region(Region& region);
    void revoke_region(uint32_t key, bool may_evict,
                       const LocalQuiescenceWait& wait_for_local_users);
    [[noreturn]] void abort_revocation(uint32_t key);

    LocalProcess& process_;
    const uint32_t id_;
    Exports exports_;
};

}  // namespace pinbell::link
