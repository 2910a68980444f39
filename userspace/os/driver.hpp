// The ioctls of /dev/pinbell.
#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <span>

#include "os/descriptor.hpp"

namespace pinbell::os {

/// A grant or a doorbell, and its id in the domain.
struct DriverObject {
    Descriptor descriptor;
    uint32_t id;
};

class DriverDomain {
public:
    /// Throws, with the remedy, if the module cannot be used.
    DriverDomain();

    /// Throws, with the remedy, if the memory cannot be pinned.
    void pin_region(uint64_t address, uint64_t length_bytes, uint64_t offset, bool writable) const;
    void unpin_region(uint64_t offset) const;
    DriverObject create_grant() const;
    void revoke_grant(uint32_t id) const;
    DriverObject create_doorbell() const;

private:
    Descriptor domain_;
};

extern const uint64_t driver_space_bytes;

/// Returns the offset of a doorbell's page in a mapping of a grant.
uint64_t get_doorbell_offset(uint32_t id);

bool is_grant(const Descriptor& descriptor);
void ring_through_grant(const Descriptor& grant, uint32_t doorbell_id);

enum class CopyDirection { to_peer, from_peer };

/// Copies `segments` in order, at `offset` in the domain. Returns 0 or an errno.
int copy_through_grant(const Descriptor& grant, CopyDirection direction, uint64_t offset,
                       std::span<const iovec> segments);

}  // namespace pinbell::os
