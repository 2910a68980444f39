// Cross-process hazard pointers on (connection, rkey). They implement the revocation protocol of
// deregistration, window invalidation, and QP reset and destruction.
//
// The requester publishes a hazard, then checks that the owner's revocation epoch is unchanged,
// then copies. The owner revokes the key or connection, advances the epoch, then waits until no
// hazard matches. Each side has a full barrier between its store and its load, so at least one sees
// the other.
#pragma once

#include <algorithm>
#include <atomic>
#include <utility>

#include "link/ring_layout.hpp"
#include "link/segment_layout.hpp"
#include "os/biased_lock.hpp"

namespace pinbell::link {

/// Selects the hazards on one key or on one connection.
struct HazardFilter {
    uint64_t value;
    uint64_t mask;

    static HazardFilter match_key(uint32_t key) { return {key, UINT32_MAX}; }
    static HazardFilter match_connection(uint32_t connection) {
        return {uint64_t{connection} << 32, uint64_t{max_connection} << 32};
    }
    bool matches(uint64_t hazard) const { return hazard != 0 && (hazard & mask) == value; }
};

/// Holds one hazard slot until it is destroyed or released.
class HazardGuard {
public:
    static constexpr uint64_t via_module_bit = 1ULL << 63;
    static constexpr uint64_t via_mapping_bit = 1ULL << 62;  // not by the owner's virtual address

    /// If no slot is free, both acquire functions return a guard that converts to false.
    static HazardGuard acquire_for_copy(HazardTable& hazards, uint32_t connection, uint32_t key,
                                        bool via_module, bool via_mapping) {
        const uint64_t value =
            encode_hazard(connection, key, via_module) | (via_mapping ? via_mapping_bit : 0);
        const uint64_t first_index =
            os::get_thread_pointer() * 0x9e3779b97f4a7c15 >> 32;  // Fibonacci hash of the thread
        for (uint32_t probe = 0; probe < copy_hazard_slot_count; ++probe) {
            if (HazardSlot& slot = hazards.slots[(first_index + probe) % copy_hazard_slot_count];
                try_acquire_slot(slot, value))
                return {&slot, value};
        }
        return {nullptr, value};
    }

    static HazardGuard acquire_for_mapping(HazardTable& hazards, uint32_t connection, uint32_t key,
                                           bool via_module) {
        const uint64_t value = encode_hazard(connection, key, via_module);
        for (uint32_t index = 0; index < mapping_hazard_slot_count; ++index) {
            if (uint32_t expected_count = index; hazards.mapping_slot_count == index)
                hazards.mapping_slot_count.compare_exchange_strong(expected_count, index + 1);
            if (HazardSlot& slot = hazards.slots[copy_hazard_slot_count + index];
                try_acquire_slot(slot, value))
                return {&slot, value};
        }
        return {nullptr, value};
    }

    ~HazardGuard() { release_slot(); }

    // Publishes the copied bytes; pairs with the acquire in has_hazard().
    void release_slot() {
        if (slot_ && std::exchange(is_set_, false))
            slot_->hazard.store(0, std::memory_order_release);
    }

    HazardGuard(const HazardGuard&) = delete;
    HazardGuard& operator=(const HazardGuard&) = delete;

    explicit operator bool() const { return slot_ != nullptr; }

    /// Whether the owner timed out and evicted this hazard, so that the copy may have hit scratch
    /// pages. The owner sets `evicted_hazard` before it unmaps the region, and the TLB shootdown
    /// interrupts this CPU before any access can miss the region.
    bool was_evicted() const {
        std::atomic_thread_fence(std::memory_order_acquire);
        return slot_->evicted_hazard.load(std::memory_order_relaxed) == value_;
    }

private:
    HazardGuard(HazardSlot* slot, uint64_t value) : slot_(slot), value_(value) {}

    static uint64_t encode_hazard(uint32_t connection, uint32_t key, bool via_module) {
        return (via_module ? via_module_bit : 0) | uint64_t{connection} << 32 | key;
    }

    // Precedes the caller's sequentially consistent load of the revocation epoch; pairs with
    // SharedSegment::advance_revocation_epoch().
    static bool try_acquire_slot(HazardSlot& slot, uint64_t value) {
        uint64_t expected = 0;
        return slot.hazard.compare_exchange_strong(expected, value);
    }

    HazardSlot* slot_;
    uint64_t value_;
    bool is_set_ = true;
};

inline bool has_hazard(HazardTable& hazards, HazardFilter filter) {
    return std::ranges::any_of(hazards.get_used_slots(), [&](const HazardSlot& slot) {
        return filter.matches(slot.hazard.load(std::memory_order_acquire));
    });
}

/// Whether every copy that matches `filter` goes through the module, which can revoke its pages.
inline bool can_evict_hazards(HazardTable& hazards, HazardFilter filter) {
    return std::ranges::none_of(hazards.get_used_slots(), [&](const HazardSlot& slot) {
        const uint64_t hazard = slot.hazard.load();
        return filter.matches(hazard) && (hazard & HazardGuard::via_module_bit) == 0;
    });
}

/// An evicted key is never reused, so `evicted_hazard` need not be cleared.
inline void evict_hazards(HazardTable& hazards, HazardFilter filter) {
    for (HazardSlot& slot : hazards.get_used_slots()) {
        if (const uint64_t hazard = slot.hazard.load(); filter.matches(hazard))
            slot.evicted_hazard.store(hazard);
    }
}

}  // namespace pinbell::link
