// A peer that is registered with the region monitor, so that a MappingChange waits for its copies.
#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "link/peer.hpp"
#include "os/process_memory.hpp"

namespace pinbell::link {

class MonitoredPeer final : public Peer, DirectAccessor {
public:
    /// `segment` and `canary` belong to this process. `arguments` are forwarded to Peer.
    template <class... Arguments>
    MonitoredPeer(const SegmentLayout& segment, const os::CanaryPage& canary,
                  Arguments&&... arguments)
        : Peer(std::forward<Arguments>(arguments)...), segment_(segment), canary_(canary) {
        add_to_monitor();
    }
    ~MonitoredPeer() { remove_from_monitor(); }

private:
    // Copies through a mapping or the module do not depend on this process's address space.
    bool is_quiescent(uint64_t&) override {
        const auto is_copying_by_address = [&](const HazardSlot& slot) {
            // Pairs with the release in HazardGuard::release_slot().
            const uint64_t hazard = slot.hazard.load(std::memory_order_acquire);
            return hazard != 0 &&
                   (hazard & (HazardGuard::via_module_bit | HazardGuard::via_mapping_bit)) == 0 &&
                   !segment_.get_key_entry(static_cast<uint32_t>(hazard)).region.is_direct();
        };
        return std::ranges::none_of(std::span(get_hazards().slots).first(copy_hazard_slot_count),
                                    is_copying_by_address) ||
               !is_process_alive();
    }

    // The peer is stopped between its key check and its system call; make that call fail.
    void handle_timeout() override { canary_.revoke_access(); }

    const SegmentLayout& segment_;
    const os::CanaryPage& canary_;
};

}  // namespace pinbell::link
