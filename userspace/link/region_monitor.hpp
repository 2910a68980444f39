// Keeps each key bound to the pages that were registered, while the program unmaps and protects
// memory. See "Address-space changes" in docs/architecture.md.
//
// A region with access_direct is accessed by its address, unchecked. A MappingChange clears that
// flag and waits for the accesses in progress. Without the flag only the owner uses the address,
// between begin_checked_access() and end_checked_access().
//
// Allocator hooks call these functions, so they never call malloc, and hold no lock across a call
// into other code.
#pragma once

#include <chrono>

#include "link/segment_layout.hpp"
#include "os/address_range.hpp"

namespace pinbell::os {
class BiasedLock;
}

namespace pinbell::link {

/// Preallocates, so that the next monitor_key() cannot throw. Throws std::bad_alloc.
void reserve_monitor_entry();
/// Stores `region` in the entry of `key`, which is yet to be published. A window inherits the state
/// of its `parent_key`.
void monitor_key(SegmentLayout& segment, uint32_t key, const Region& region,
                 uint32_t parent_key = 0);
void unmonitor_key(const SegmentLayout& segment, uint32_t key);

/// `region` is in a key entry. False if the pages in `range` do not allow the access any more.
[[gnu::cold]] bool begin_checked_access(const Region& region, os::AddressRange range, bool writes);
[[gnu::cold]] void end_checked_access(const Region& region);

/// Whether a writable region starts in `range`. Usually takes no lock.
bool has_writable_region_start(os::AddressRange range);

/// An interface for code that accesses regions by address. A MappingChange waits for each one.
class DirectAccessor {
public:
    /// Whether no access that began before the change is still in progress. `state` starts as 0.
    virtual bool is_quiescent(uint64_t& state) = 0;
    /// Called if is_quiescent() is still false at the timeout. The change then proceeds.
    virtual void handle_timeout() {}

    DirectAccessor(const DirectAccessor&) = delete;
    DirectAccessor& operator=(const DirectAccessor&) = delete;

protected:
    DirectAccessor() = default;
    ~DirectAccessor() = default;

    /// For the most derived class's constructor and destructor.
    void add_to_monitor();
    void remove_from_monitor();
};

/// Represents the threads that hold one data-path lock.
class LockAccessor final : DirectAccessor {
public:
    explicit LockAccessor(os::BiasedLock& lock) : lock_(lock) { add_to_monitor(); }
    ~LockAccessor() { remove_from_monitor(); }

private:
    bool is_quiescent(uint64_t& state) override;

    os::BiasedLock& lock_;
};

/// While one exists, nothing accesses by address the regions in `range` that `state` restricts.
class MappingChange {
public:
    MappingChange(os::AddressRange range, os::PageState state,
                  std::chrono::nanoseconds timeout) noexcept;
    ~MappingChange();
    MappingChange(const MappingChange&) = delete;
    MappingChange& operator=(const MappingChange&) = delete;

    /// Records that this part of the range now has the state.
    void commit(os::AddressRange changed) noexcept;
    /// Records the regions in the range that are entirely unmapped now.
    void commit_by_probing() noexcept;

private:
    friend class RegionMonitor;

    const os::AddressRange range_;
    const os::PageState state_;
    uint64_t serial_limit_ = 0;  // excludes regions registered later; 0 if none is affected
    bool blocks_checked_accesses_ = false;
    MappingChange* next_ = nullptr;
};

}  // namespace pinbell::link
