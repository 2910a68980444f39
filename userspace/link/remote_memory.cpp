#include "link/remote_memory.hpp"

#include <span>
#include <utility>

namespace pinbell::link {

RemoteMemory::RemoteMemory(const Owner& owner, HazardTable& hazards, const os::Settings& settings,
                           std::function<void()> poll_control_sockets)
    : segment_(owner.segment),
      hazards_(hazards),
      is_mapped_path_enabled_(settings.mapped_path),
      is_copied_path_enabled_(settings.copied_path),
      is_self_(owner.is_self),
      process_(owner.process),
      poll_control_sockets_(std::move(poll_control_sockets)) {
    if (!is_copied_path_enabled_ || !segment_.liveness.is_owner_alive()) return;
    if (os::can_copy_with_process(process_)) {
        can_copy_by_pid_ = true;
    } else {
        os::log_info(
            "process_vm_readv and process_vm_writev cannot access the peer; memory that is not "
            "mapped takes the assisted path");
    }
}

void RemoteMemory::refresh_mapping(const Region& region, CachedMapping& cached_mapping) {
    // The owner sends add_export before it publishes the key, so the message is in the socket.
    if (!imports_.has_import(region.export_id)) poll_control_sockets_();
    cached_mapping = imports_.get_cached_mapping(region);
}

void RemoteMemory::check_mappable(const Region& region) const {
    if (!is_mapped_path_enabled_)
        os::throw_error(EOPNOTSUPP, "PINBELL_PATHS does not include mapped");
    if (region.export_kind == ExportKind::dma_buffer)
        os::throw_error(EOPNOTSUPP, "the region is a dma-buf, which only its owner maps");
    if (!region.is_exported()) {
        os::throw_error(
            EOPNOTSUPP,
            "the peer's memory is neither from pinbell_alloc nor pinned by the module; the "
            "peer logs the reason under PINBELL_LOG=info");
    }
}

int RemoteMemory::open_file(const Region& region) {
    check_mappable(region);
    if (region.export_kind != ExportKind::file)
        os::throw_error(
            EOPNOTSUPP,
            "the module has pinned the region; its owner can pass PINBELL_ACCESS_SHARE_FILE");
    return imports_.open_file(region);
}

os::Mapping RemoteMemory::create_range_mapping(const RemoteRange& target, size_t length,
                                               bool is_writable) {
    const Region& region = target.region;
    const uint64_t start = region.export_offset + target.offset;
    check_mappable(region);
    if (const auto [first, last] = get_whole_page_range(region);
        region.export_kind == ExportKind::pinned && (start < first || start + length > last)) {
        os::throw_error(EOPNOTSUPP,
                        "the module maps only pages that lie wholly inside a region; map less, or "
                        "register whole pages");
    }
    const uint64_t first_page = os::round_down(start, os::get_page_bytes());
    return imports_.create_range_mapping(region, first_page, start + length - first_page,
                                         is_writable);
}

Route RemoteMemory::select_unmapped_route(const Region& region, size_t length,
                                          const CachedMapping& cached_mapping) const {
    const bool has_grant = region.export_kind == ExportKind::pinned && cached_mapping.import &&
                           cached_mapping.export_id == region.export_id;
    if (is_copied_path_enabled_ &&
        (has_grant || (region.is_direct() && can_copy_by_pid_.load(std::memory_order_relaxed)))) {
        return {Path::copied, has_grant, get_chunk_length(length, copied_chunk_bytes)};
    }
    return {Path::assisted, false, length};
}

CopyStatus RemoteMemory::copy_by_system_call(const Route& route, const RemoteRange& target,
                                             const CachedMapping& cached_mapping,
                                             CopyDirection direction, std::byte* local) {
    static_assert(OrderedSegments::capacity <= os::max_segments);
    const OrderedSegments ordered({local, route.length});
    const iovec whole_buffer{local, route.length};
    const auto segments =
        direction == CopyDirection::to_peer ? ordered.get_segments() : std::span(&whole_buffer, 1);
    const Region& region = target.region;
    if (route.via_module) {
        const int error = os::copy_through_grant(cached_mapping.import->descriptor, direction,
                                                 region.export_offset + target.offset, segments);
        return error == 0 ? CopyStatus::done : CopyStatus::denied;
    }

    if (!can_copy_by_pid_.load(std::memory_order_relaxed)) return CopyStatus::retry;
    // After peer exit the pid may belong to another process.
    if (!segment_.liveness.is_owner_alive()) return CopyStatus::closed;
    const int error =
        os::copy_with_process(process_, direction, region.address + target.offset, segments);
    if (error == 0) return CopyStatus::done;
    if (!segment_.liveness.is_owner_alive()) return CopyStatus::closed;
    if (error == EFAULT) {
        os::log_warning("key {:#x}: registered memory is no longer mapped, here or in the peer",
                        target.key);
        return CopyStatus::denied;
    }
    // The ptrace policy changed, the peer's main thread exited, or the peer revoked its canary
    // page. Retry on the assisted path.
    can_copy_by_pid_.store(false, std::memory_order_relaxed);
    return CopyStatus::retry;
}

}  // namespace pinbell::link
