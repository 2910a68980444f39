#include "link/unmap_listener.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "link/memory_hooks.hpp"
#include "link/region_monitor.hpp"
#include "os/events.hpp"

namespace pinbell::link {
namespace {

/// Short, since the blocked thread may hold a lock that the monitor waits for, and the pages are
/// already unmapped.
constexpr os::Duration accessor_timeout = std::chrono::milliseconds(20);

}  // namespace

UnmapListener::~UnmapListener() {
    if (thread_) os::signal_eventfd(stop_);
}

bool UnmapListener::is_needed() {
    return !pinbell_private_memory.has_hooks.load(std::memory_order_relaxed);
}

void UnmapListener::start_thread() {
    stop_ = os::create_eventfd(0);
    if (events_.open()) thread_.emplace("pinbell-unmap", [this] { read_events(); });
    is_started_ = true;
}

void UnmapListener::watch_mappings(std::span<const os::AddressRange> mappings,
                                   uint64_t unmap_count) {
    const std::lock_guard guard(lock_);
    if (!is_started_) start_thread();
    if (!thread_) return;
    discard_stale_mappings();
    for (const os::AddressRange mapping : mappings) {
        if (events_.register_range(mapping) && unmap_count == recent_unmap_count_)
            recent_mappings_[next_recent_index_++ % recent_mappings_.size()] = mapping;
    }
}

bool UnmapListener::is_watching(os::AddressRange range) {
    const std::lock_guard guard(lock_);
    if (!thread_) return is_started_;
    discard_stale_mappings();
    return std::ranges::any_of(recent_mappings_, [&](os::AddressRange mapping) {
        return mapping.start <= range.start && range.end <= mapping.end;
    });
}

void UnmapListener::discard_stale_mappings() {
    // An unread event may concern earlier memory at the caller's addresses.
    os::wait_until(std::chrono::seconds(2), [&] { return !events_.has_unread_event(); });
    const uint64_t unmap_count = unmap_count_;
    if (std::exchange(recent_unmap_count_, unmap_count) != unmap_count) recent_mappings_ = {};
}

void UnmapListener::read_events() {
    while (events_.wait_for_event(stop_)) {
        // Reading releases the unmapping thread, so the regions are suspended first.
        MappingChange change(os::all_addresses, os::PageState::unmapped, accessor_timeout);
        ++unmap_count_;
        change.commit(events_.read_event());
    }
    events_.release(stop_);
}

}  // namespace pinbell::link
