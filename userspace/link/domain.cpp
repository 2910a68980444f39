#include "link/domain.hpp"

#include <format>
#include <mutex>
#include <optional>
#include <string>

#include "link/arena.hpp"
#include "link/region_monitor.hpp"

namespace pinbell::link {
namespace {

/// Returns the error that `step` throws, if any.
template <class Step>
std::optional<os::Error> catch_error(Step&& step) {
    try {
        step();
        return std::nullopt;
    } catch (const os::Error& error) {
        return error;
    }
}

}  // namespace

uint32_t Domain::add_region(const Registration& registration) {
    const Region region = make_region(registration);
    try {
        const uint32_t key = process_.get_segment().allocate_key();
        publish_region(key, region);
        return key;
    } catch (...) {
        exports_.release_region(region, true);
        throw;
    }
}

Region Domain::make_region(const Registration& registration) {
    reserve_monitor_entry();
    Region region{.domain = id_,
                  .access = registration.access | access_lkey_valid,
                  .iova = registration.iova,
                  .length = registration.length,
                  .address = registration.address};
    if (registration.dma_buffer >= 0) {
        region.export_kind = ExportKind::dma_buffer;
        region.export_id = registration.dma_buffer;
        return region;
    }
    region.access |= access_direct;
    if (is_whole_block(os::to_pointer(region.address), region.length))
        region.access |= access_page_padded;
    if (region.length != 0) export_region(region);
    return region;
}

// Pinning is preferred even for a memfd, since it exposes only the region and not the whole file.
void Domain::export_region(Region& region) {
    const os::Settings& settings = process_.get_settings();
    const bool is_exportable =
        (region.access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND)) !=
            0 &&
        (settings.mapped_path || settings.copied_path);
    std::string cause = process_.get_peer_table().get_module_failure_reason();
    std::optional<os::Error> pin_error;
    if ((region.access & access_share_file) != 0)
        cause = "PINBELL_ACCESS_SHARE_FILE disables pinning";
    const auto inspect_region = [&]() -> std::optional<os::SharedFile> {
        const bool needs_watch =
            UnmapListener::is_needed() && !process_.get_unmap_listener().is_watching(
                                              {region.address, region.address + region.length});
        if (!needs_watch &&
            os::try_populate_private_memory(region.address, region.length, region.is_writable()))
            return std::nullopt;
        const uint64_t unmap_count = process_.get_unmap_listener().get_unmap_count();
        const os::MemoryInfo memory =
            os::inspect_memory(region.address, region.length, region.is_writable());
        if (needs_watch) process_.get_unmap_listener().watch_mappings(memory.mappings, unmap_count);
        return memory.file;
    };
    if (is_exportable && cause.empty()) {
        if (UnmapListener::is_needed()) inspect_region();
        pin_error = catch_error([&] { exports_.pin_region(region); });
        if (!pin_error) return;
        cause = pin_error->what();
    }

    const auto file = inspect_region();
    if (pin_error && settings.module == os::ModuleUse::require) {
        os::throw_error(pin_error->get_errno(),
                        "PINBELL_MODULE is require, but the memory at {:#x} is not pinned: {}",
                        region.address, cause);
    }
    if (!is_exportable || !settings.mapped_path) return;
    if (file) {
        const auto share_error = catch_error([&] { exports_.share_file(region, *file); });
        if (!share_error) return;
        cause = std::format("{}, and {}", share_error->what(), cause);
    }
    os::log_info("peers cannot map the {} bytes at {:#x}, and will copy them: {}", region.length,
                 region.address, cause);
}

void Domain::remove_region(uint32_t key, const LocalQuiescenceWait& wait_for_local_users) {
    revoke_region(key, true, wait_for_local_users);
    unmonitor_key(process_.get_segment().get_layout(), key);
    process_.get_segment().free_key(key);
}

void Domain::replace_region(uint32_t key, Domain& new_domain, const Registration& registration,
                            const LocalQuiescenceWait& wait_for_local_users) {
    const Region region = new_domain.make_region(registration);
    try {
        revoke_region(key, false, wait_for_local_users);
    } catch (...) {
        new_domain.exports_.release_region(region, true);
        throw;
    }
    publish_region(key, region);
}

void Domain::publish_region(uint32_t key, const Region& region) {
    monitor_key(process_.get_segment().get_layout(), key, region);
    process_.get_segment().publish_key(key);
}

// Revokes a key; hazard.hpp describes the protocol. Remote access ends first, so that messages
// already queued for the region are still delivered through its local key.
void Domain::revoke_region(uint32_t key, bool allow_eviction,
                           const LocalQuiescenceWait& wait_for_local_users) {
    SharedSegment& segment = process_.get_segment();
    const Region region = segment.get_layout().get_key_entry(key).region;
    const auto filter = HazardFilter::match_key(key);

    segment.revoke_remote_key(key);
    bool is_quiescent = true;
    for (const auto& [peer, importer] : exports_.get_importers()) {
        if (process_.wait_for_quiescence(*peer, filter)) continue;
        // The peer is stopped during a copy. Only a copy through the module can be evicted.
        if (!allow_eviction || region.export_kind != ExportKind::pinned ||
            !can_evict_hazards(peer->get_hazards(), filter))
            abort_revocation(key);
        is_quiescent = false;
    }

    segment.revoke_local_key(key);
    wait_for_local_users();
    segment.cancel_responses(key);
    for (const auto& [peer, importer] : exports_.get_importers()) {
        if (!is_quiescent) evict_hazards(peer->get_hazards(), filter);
        if (TxChannel* tx_channel = peer->get_tx_channel()) tx_channel->reap_acks();
        const std::lock_guard delivery_barrier(peer->get_inbound_lock());
    }
    exports_.release_region(region, is_quiescent);
}

// Runs inside a post call, without the lock that guards the importers, so it checks every peer.
void Domain::revoke_window(uint32_t key) {
    const auto peers = process_.get_peer_table().list_peers();
    process_.get_segment().revoke_remote_key(key);
    for (const auto& peer : peers) {
        if (!process_.wait_for_quiescence(*peer, HazardFilter::match_key(key)))
            abort_revocation(key);
    }
    process_.get_segment().revoke_local_key(key);
    for (const auto& peer : peers) const std::lock_guard delivery_barrier(peer->get_inbound_lock());
}

void Domain::abort_revocation(uint32_t key) {
    process_.get_segment().restore_remote_key(key);
    os::throw_error(EBUSY,
                    "cannot revoke key {:#x}: a peer is stopped in the middle of a copy; resume or "
                    "terminate the peer, then retry",
                    key);
}

}  // namespace pinbell::link
