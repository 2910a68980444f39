// One-sided access to a peer's memory: path selection, and copies under a hazard pointer.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>
#include <utility>

#include "link/atomics.hpp"
#include "link/hazard.hpp"
#include "link/imports.hpp"
#include "link/ordered_copy.hpp"
#include "link/streaming_copy.hpp"
#include "os/process_memory.hpp"

namespace pinbell::link {

using os::CopyDirection;

enum class Path : uint8_t { mapped, copied, assisted, queued };
constexpr size_t path_count = 4;

/// A validated position in a peer's region.
struct RemoteRange {
    uint32_t connection;
    uint32_t key;
    uint32_t observed_epoch;  // the revocation epoch before `connection` and `key` were validated
    uint64_t offset;
    Region region;
};

/// The path for the next `length` bytes of a RemoteRange.
struct Route {
    Path path;
    bool via_module;
    size_t length;
    std::byte* pointer;  // set on the mapped path
    bool is_streaming;   // use non-temporal stores: a chunk of a large transfer, not its last
};

enum class CopyStatus { done, retry, closed, denied };

class RemoteMemory {
public:
    struct Owner {
        const SegmentLayout& segment;
        os::RemoteProcess process;  // its pid is 0 if it is in another pid namespace
        bool is_self;
    };

    /// `poll_control_sockets` must read the pending control messages.
    RemoteMemory(const Owner& owner, HazardTable& hazards, const os::Settings& settings,
                 std::function<void()> poll_control_sockets);

    Imports& get_imports() { return imports_; }

    /// If false, select_route() never returns Path::mapped for `region`.
    bool can_map(const Region& region) const {
        return is_mapped_path_enabled_ && (region.is_exported() || is_self_);
    }

    Route select_route(const RemoteRange& target, size_t length, CachedMapping& cached_mapping) {
        const Region& region = target.region;
        if (region.is_exported() && !cached_mapping.covers_region(region)) [[unlikely]]
            refresh_mapping(region, cached_mapping);
        const bool is_mapped =
            is_mapped_path_enabled_ && region.is_exported() && cached_mapping.covers_region(region);
        if (is_mapped && region.export_kind == ExportKind::pinned)
            return select_pinned_route(target, length, cached_mapping);
        if (is_mapped)
            return make_mapped_route(cached_mapping.base + region.export_offset + target.offset,
                                     length, false);
        if (is_mapped_path_enabled_ && is_self_ && region.is_direct())
            return make_mapped_route(os::to_pointer(region.address + target.offset), length, false);
        return select_unmapped_route(region, length, cached_mapping);
    }

    /// Maps the pages that hold `length` bytes at `target`. Throws if they cannot be mapped.
    os::Mapping create_range_mapping(const RemoteRange& target, size_t length, bool is_writable);
    /// Returns a read-only descriptor of the region's file, which the caller owns, or throws.
    int open_file(const Region& region);

    /// `route.path` must be mapped or copied, and `local` must hold `route.length` bytes.
    CopyStatus copy_chunk(const Route& route, const RemoteRange& target,
                          const CachedMapping& cached_mapping, CopyDirection direction,
                          std::byte* local) {
        return run_with_hazard(route, target, [&] {
            if (route.path != Path::mapped)
                return copy_by_system_call(route, target, cached_mapping, direction, local);
            if (direction == CopyDirection::to_peer) {
                route.is_streaming ? copy_streaming(route.pointer, local, route.length)
                                   : copy_in_order(route.pointer, local, route.length);
            } else {
                route.is_streaming
                    ? copy_streaming(local, route.pointer, route.length)
                    : static_cast<void>(std::memmove(local, route.pointer, route.length));
            }
            return CopyStatus::done;
        });
    }

    /// `route.path` must be mapped.
    CopyStatus execute_atomic(const Route& route, const RemoteRange& target, RingOpcode opcode,
                              AtomicOperands operands, uint64_t& old_value) {
        if (!is_atomic_aligned(reinterpret_cast<uintptr_t>(route.pointer)))
            return CopyStatus::denied;
        return run_with_hazard(route, target, [&] {
            old_value = apply_atomic(opcode, route.pointer, operands);
            return CopyStatus::done;
        });
    }

private:
    // The owner's revocation waits for at most one chunk.
    static constexpr size_t mapped_chunk_bytes = 1 << 20;
    static constexpr size_t copied_chunk_bytes = 256 << 10;

    static Route make_mapped_route(std::byte* pointer, size_t length, bool via_module) {
        return {Path::mapped, via_module, get_chunk_length(length, mapped_chunk_bytes), pointer};
    }

    /// A grant maps only the pages that lie wholly inside the region.
    static std::pair<uint64_t, uint64_t> get_whole_page_range(const Region& region) {
        return {
            os::round_up(region.export_offset, os::get_page_bytes()),
            os::round_down(region.export_offset + region.get_pinned_bytes(), os::get_page_bytes())};
    }

    Route select_pinned_route(const RemoteRange& target, size_t length,
                              const CachedMapping& cached_mapping) const {
        const Region& region = target.region;
        const uint64_t start = region.export_offset + target.offset;
        const auto [first, last] = get_whole_page_range(region);
        if (start >= first && start < last) {
            // If the final flag crosses into the partial last page, copy all of it with that page.
            const bool is_flag_split = start + length > last && start + length - last < flag_bytes;
            const uint64_t mappable_bytes = std::min<uint64_t>(length, last - start);
            if (!is_flag_split)
                return make_mapped_route(cached_mapping.base + start, mappable_bytes, true);
            if (length > flag_bytes)
                return make_mapped_route(cached_mapping.base + start, length - flag_bytes, true);
        }
        // Split after the partial first page only if at least one whole page can then be mapped.
        if (start < first && start + length >= first + os::get_page_bytes()) length = first - start;
        return select_unmapped_route(region, length, cached_mapping);
    }

    template <class Access>
    CopyStatus run_with_hazard(const Route& route, const RemoteRange& target, Access&& access) {
        const HazardGuard hazard =
            HazardGuard::acquire_for_copy(hazards_, target.connection, target.key, route.via_module,
                                          route.path == Path::mapped && !is_self_);
        // Rechecking the key instead of the epoch would miss a key that was published again for
        // another region.
        if (!hazard || segment_.revocation_epoch.load() != target.observed_epoch)
            return CopyStatus::retry;
        const CopyStatus status = access();
        if (!route.via_module)
            return route.path == Path::mapped && imports_.was_cleared() ? CopyStatus::closed
                                                                        : status;
        // The module unmaps its pages on peer exit, and when the owner evicts a stopped copy.
        if (hazard.was_evicted()) return CopyStatus::denied;
        return segment_.liveness.is_owner_alive() ? status : CopyStatus::closed;
    }

    void check_mappable(const Region& region) const;
    Route select_unmapped_route(const Region& region, size_t length,
                                const CachedMapping& cached_mapping) const;
    [[gnu::noinline]] void refresh_mapping(const Region& region, CachedMapping& cached_mapping);
    [[gnu::noinline]] CopyStatus copy_by_system_call(const Route& route, const RemoteRange& target,
                                                     const CachedMapping& cached_mapping,
                                                     CopyDirection direction, std::byte* local);

    const SegmentLayout& segment_;
    HazardTable& hazards_;
    const bool is_mapped_path_enabled_;
    const bool is_copied_path_enabled_;
    const bool is_self_;
    const os::RemoteProcess process_;
    std::atomic<bool> can_copy_by_pid_{false};  // until the system call is denied
    Imports imports_;
    std::function<void()> poll_control_sockets_;
};

}  // namespace pinbell::link
