// Validates the key, protection domain, access flags and bounds of each access to registered
// memory, local or remote.
#pragma once

#include <atomic>
#include <span>
#include <string>

#include "link/region_monitor.hpp"
#include "os/dma_buffer.hpp"

namespace pinbell::link {

struct AccessRequest {
    uint32_t domain;
    uint32_t key;
    uint32_t required_flags;  // ibv_access_flags
    uint64_t iova;
    uint64_t length;
    uint32_t connection = 0;  // for a remote access, the responder's connection id
};

enum class AccessError {
    none,
    invalid_key,
    wrong_domain,
    wrong_endpoint,
    permission_denied,
    out_of_bounds
};

inline AccessError check_region_access(const Region& region, const AccessRequest& access) {
    if (region.domain != access.domain) return AccessError::wrong_domain;
    if ((region.load_access() & access.required_flags) != access.required_flags)
        return AccessError::permission_denied;
    if (region.bound_endpoint != 0 &&
        region.bound_endpoint != get_endpoint_index(access.connection) + 1) [[unlikely]]
        return AccessError::wrong_endpoint;
    const uint64_t offset = access.iova - region.iova;  // wraps if `iova` is below the region
    if (offset > region.length || access.length > region.length - offset)
        return AccessError::out_of_bounds;
    return AccessError::none;
}

/// Validates an access to a peer's memory, and copies the key's entry into `region`. This is the
/// read side of a seqlock whose sequence word is the key: load the key, copy, load the key again.
inline AccessError check_remote_access(const SegmentLayout& segment, const AccessRequest& access,
                                       Region& region) {
    const KeyEntry& entry = segment.get_key_entry(access.key);
    // Pairs with the release in SharedSegment::publish_key().
    if (access.key == 0 || entry.key.load(std::memory_order_acquire) != access.key)
        return AccessError::invalid_key;
    region = entry.region;
    // Seqlock recheck: the entry may have been reused during the copy. Pairs with the fence in
    // SharedSegment::advance_revocation_epoch().
    std::atomic_thread_fence(std::memory_order_acquire);
    if (entry.key.load(std::memory_order_relaxed) != access.key) return AccessError::invalid_key;
    return check_region_access(region, access);
}

/// Validates an access to this process's memory, and sets `address` to its first byte. While it
/// uses `address`, the caller must hold a lock that deregistration acquires.
inline AccessError check_local_access(const SegmentLayout& segment, const AccessRequest& access,
                                      std::byte*& address) {
    const KeyEntry& entry = segment.get_key_entry(access.key);
    // Pairs with the release in SharedSegment::publish_key().
    if (access.key == 0 || entry.local_key.load(std::memory_order_acquire) != access.key)
        return AccessError::invalid_key;
    address = os::to_pointer(entry.region.address + (access.iova - entry.region.iova));
    return check_region_access(entry.region, access);
}

/// Scope guard for this process's access to a range that check_local_access() has accepted.
/// Converts to false if the program has unmapped or protected those pages.
class LocalAccess {
public:
    LocalAccess() = default;
    /// `region` must refer to the key entry itself, not to a copy.
    LocalAccess(const Region& region, std::span<std::byte> bytes, bool is_write)
        : address_(bytes.data()), is_write_(is_write) {
        if (region.is_direct()) [[likely]]
            return;
        if (begin_indirect_access(region, bytes, is_write)) {
            indirect_region_ = &region;
        } else {
            address_ = nullptr;
        }
    }
    ~LocalAccess() {
        if (indirect_region_) [[unlikely]]
            end_indirect_access(*indirect_region_, is_write_);
    }
    LocalAccess(const LocalAccess&) = delete;
    LocalAccess& operator=(const LocalAccess&) = delete;

    explicit operator bool() const { return address_ != nullptr; }
    std::byte* data() const { return address_; }

private:
    [[gnu::cold, gnu::noinline]] static bool begin_indirect_access(const Region& region,
                                                                   std::span<std::byte> bytes,
                                                                   bool is_write) {
        if (region.export_kind == ExportKind::dma_buffer) {
            os::begin_cpu_access(static_cast<int>(region.export_id), is_write);
            return true;
        }
        const auto start = reinterpret_cast<uintptr_t>(bytes.data());
        return begin_checked_access(region, {start, start + bytes.size()}, is_write);
    }

    [[gnu::cold, gnu::noinline]] static void end_indirect_access(const Region& region,
                                                                 bool is_write) {
        if (region.export_kind != ExportKind::dma_buffer) return end_checked_access(region);
        os::end_cpu_access(static_cast<int>(region.export_id), is_write);
    }

    std::byte* address_ = nullptr;
    const Region* indirect_region_ = nullptr;
    bool is_write_ = false;
};

/// Returns a message that names the key and the check that it failed.
std::string format_access_error(const char* key_name, const SegmentLayout& segment,
                                const AccessRequest& access, AccessError error);
[[gnu::cold, gnu::noinline]] void log_access_error(uint32_t qp_number, const char* key_name,
                                                   const SegmentLayout& segment,
                                                   const AccessRequest& access, AccessError error);

}  // namespace pinbell::link
