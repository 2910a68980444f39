// A mapping of a peer's region that the program accesses directly, through pinbell_map. It holds a
// hazard pointer for its lifetime, so the owner's revocation waits until this process's progress
// thread has revoked the mapping.
#pragma once

#include <atomic>
#include <mutex>
#include <set>
#include <span>

#include "link/remote_memory.hpp"

namespace pinbell::link {

class RevocableMapping;

/// The revocable mappings of one peer.
class RevocableMappingSet {
public:
    RevocableMappingSet(const SegmentLayout& segment, HazardTable& hazards)
        : segment_(segment), hazards_(hazards) {}

    /// Revokes the mappings whose key or connection is revoked, or all of them after peer exit.
    void revoke_stale();
    /// For a disconnected peer, which can no longer request revocation. Later mappings are revoked
    /// on creation.
    void revoke_all();

private:
    friend class RevocableMapping;

    const SegmentLayout& segment_;
    HazardTable& hazards_;
    std::mutex lock_;  // guards the members below, and each revoke_mapping() call
    std::set<RevocableMapping*> active_mappings_;
    uint32_t observed_epoch_ = 0;
    bool is_closed_ = false;
};

class RevocableMapping {
public:
    /// `pages` must map `target`. The mapping is revoked at once if the owner's revocation epoch
    /// differs from `target.observed_epoch`.
    RevocableMapping(RevocableMappingSet& mapping_set, const RemoteRange& target, os::Mapping pages,
                     size_t length_bytes, bool is_writable);
    ~RevocableMapping();
    RevocableMapping(const RevocableMapping&) = delete;
    RevocableMapping& operator=(const RevocableMapping&) = delete;

    /// After revocation the addresses stay valid, and map scratch pages.
    std::span<std::byte> get_bytes() const { return bytes_; }
    bool is_writable() const { return is_writable_; }

    /// If false, every access so far has reached the owner's memory.
    bool is_revoked() const {
        // Each kind of revocation sets its flag first; its TLB shootdown then interrupts this CPU.
        std::atomic_thread_fence(std::memory_order_acquire);
        return is_revoked_.load(std::memory_order_relaxed) ||
               !mapping_set_.segment_.liveness.is_owner_alive() || hazard_.was_evicted();
    }

private:
    friend class RevocableMappingSet;

    bool is_stale() const;
    void revoke_mapping();

    RevocableMappingSet& mapping_set_;
    const uint32_t connection_;
    const uint32_t key_;
    const os::Mapping pages_;
    const std::span<std::byte> bytes_;
    const bool is_writable_;
    HazardGuard hazard_;
    std::atomic<bool> is_revoked_{false};
};

}  // namespace pinbell::link
