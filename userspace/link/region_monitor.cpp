#include "link/region_monitor.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <utility>

#include "link/memory_hooks.hpp"
#include "link/region_table.hpp"
#include "os/biased_lock.hpp"
#include "os/deadline.hpp"
#include "os/node_pool.hpp"

namespace pinbell::link {
namespace {

using os::AddressRange;
using os::PageState;

constexpr os::Duration checked_access_timeout = std::chrono::seconds(2);

/// A counting Bloom filter of the buckets in which writable regions start. free() reads it without
/// a lock.
class StartFilter {
public:
    std::atomic<uint32_t>& get_counter(uint64_t address) {
        return counters_[address / bucket_bytes * 0x9e3779b97f4a7c15 >> (64 - index_bits)];
    }

    bool may_have_start(AddressRange range) {
        if (range.end - range.start > max_filtered_bytes) return true;
        for (uint64_t address = os::round_down(range.start, bucket_bytes); address < range.end;
             address += bucket_bytes) {
            if (get_counter(address).load(std::memory_order_relaxed) != 0) return true;
        }
        return false;
    }

private:
    static constexpr unsigned index_bits = 14;
    static constexpr uint64_t bucket_bytes = 4 << 10;
    static constexpr uint64_t max_filtered_bytes = 128 << 10;

    std::array<std::atomic<uint32_t>, 1 << index_bits> counters_{};
};

/// Records its owner, since a signal handler may call mprotect() while its thread holds the mutex.
class OwnedMutex {
public:
    void lock() {
        mutex_.lock();
        owner_.store(os::get_thread_pointer(), std::memory_order_relaxed);
    }
    void unlock() {
        owner_.store(0, std::memory_order_relaxed);
        mutex_.unlock();
    }
    bool is_held_by_this_thread() const {
        return owner_.load(std::memory_order_relaxed) == os::get_thread_pointer();
    }

private:
    std::mutex mutex_;
    std::atomic<uintptr_t> owner_{0};
};

/// Write protection does not affect a read-only region.
PageState get_effective_state(const MonitoredRegion& entry, PageState state) {
    return state == PageState::read_only && !entry.is_writable ? PageState::writable : state;
}

bool is_page_mapped(uint64_t address) {
    unsigned char is_resident = 0;
    return mincore(os::to_pointer(os::round_down(address, os::get_page_bytes())), 1,
                   &is_resident) == 0;
}

}  // namespace

class RegionMonitor {
public:
    /// Never destroyed: the program frees memory while it exits. A forked child gets a new one.
    static RegionMonitor& get_instance() {
        alignas(RegionMonitor) static std::byte storage[sizeof(RegionMonitor)];
        static RegionMonitor* const instance = [] {
            pthread_atfork(nullptr, nullptr, [] { new (storage) RegionMonitor; });
            return new (storage) RegionMonitor;
        }();
        return *instance;
    }

    RegionMonitor() { publish_region_count(); }

    void reserve_entry() {
        const std::lock_guard guard(mutex_);
        pool_.reserve(4 * os::NodePool::max_node_bytes);
    }

    void add_region(SegmentLayout& segment, Region& published, const Region& region,
                    const Region* parent) {
        const std::lock_guard guard(mutex_);
        erase_entry(&published);
        published = region;
        if (region.length == 0 || region.export_kind == ExportKind::dma_buffer) return;
        pool_.reserve(2 * os::NodePool::max_node_bytes);
        const MonitoredRegion* origin = regions_.find(parent);
        MonitoredRegion& entry =
            regions_.insert({.segment = &segment,
                             .region = &published,
                             .range = {region.address, region.address + region.length},
                             .serial = origin ? origin->serial : next_serial_++,
                             .is_writable = region.is_writable(),
                             .is_lost = origin && origin->is_lost,
                             .pages = os::PageStateMap(&pool_)});
        if (entry.is_writable) ++starts_.get_counter(entry.range.start);
        publish_region_count();
        if (!origin) return;
        update_pages(entry, [&] { entry.pages = origin->pages; });
        // The caller copied the flag from the parent without the mutex.
        if (!entry.is_intact() || has_change(entry, /*only_blocking=*/false))
            published.access &= ~access_direct;
        else
            published.access |= access_direct;
    }

    void remove_region(const Region& published) {
        const std::lock_guard guard(mutex_);
        erase_entry(&published);
    }

    bool begin_access(const Region& region, AddressRange range, bool writes) {
        bool is_allowed = false;
        os::wait_until(checked_access_timeout, [&] {
            const std::lock_guard guard(mutex_);
            MonitoredRegion* entry = regions_.find(&region);
            if (!entry) return true;
            if (has_change(*entry, /*only_blocking=*/true)) return false;
            const PageState limit = writes ? PageState::writable : PageState::read_only;
            is_allowed = !entry->is_lost && entry->pages.get_most_restricted(range) <= limit;
            if (is_allowed) ++entry->checked_access_count;
            return true;
        });
        return is_allowed;
    }

    void end_access(const Region& region) {
        const std::lock_guard guard(mutex_);
        if (MonitoredRegion* entry = regions_.find(&region);
            entry && entry->checked_access_count != 0)
            --entry->checked_access_count;
    }

    bool has_writable_start(AddressRange range) {
        if (!starts_.may_have_start(range) || mutex_.is_held_by_this_thread()) return false;
        const std::lock_guard guard(mutex_);
        bool is_found = false;
        regions_.for_each_overlapping(range, [&](const MonitoredRegion& entry) {
            is_found |= entry.is_writable && entry.range.start >= range.start;
        });
        return is_found;
    }

    void add_accessor(DirectAccessor& accessor) {
        const std::lock_guard guard(mutex_);
        accessors_.insert(&accessor);
    }

    void remove_accessor(DirectAccessor& accessor) {
        const std::lock_guard guard(mutex_);
        accessors_.erase(&accessor);
    }

    void begin_change(MappingChange& change, os::Duration timeout) {
        if (change.range_.is_empty() || mutex_.is_held_by_this_thread()) return;
        if (suspend_direct_access(change)) wait_for_accessors(timeout);
        if (change.serial_limit_ != 0) block_checked_accesses(change, timeout);
    }

    template <class GetChangedRange>
    void commit_change(const MappingChange& change, GetChangedRange get_changed_range) {
        if (change.serial_limit_ == 0) return;
        const std::lock_guard guard(mutex_);
        for_each_affected(change, [&](MonitoredRegion& entry) {
            const AddressRange changed = get_changed_range(entry);
            const AddressRange part{std::max(changed.start, entry.range.start),
                                    std::min(changed.end, entry.range.end)};
            update_pages(entry, [&] {
                entry.pages.assign(part, get_effective_state(entry, change.state_));
            });
        });
    }

    void end_change(MappingChange& change) {
        if (change.serial_limit_ == 0) return;
        const std::lock_guard guard(mutex_);
        MappingChange** next_pointer = &changes_;
        while (*next_pointer && *next_pointer != &change) next_pointer = &(*next_pointer)->next_;
        if (*next_pointer) *next_pointer = change.next_;
        for_each_affected(change, [&](MonitoredRegion& entry) {
            if (entry.is_intact() && !has_change(entry, /*only_blocking=*/false))
                std::atomic_ref(entry.region->access) |= access_direct;
        });
    }

private:
    void publish_region_count() const {
        pinbell_private_memory.has_regions.store(regions_.size() != 0, std::memory_order_relaxed);
    }

    void erase_entry(const Region* published) {
        MonitoredRegion* entry = regions_.find(published);
        if (!entry) return;
        if (entry->is_writable) --starts_.get_counter(entry->range.start);
        regions_.erase(*entry);
        publish_region_count();
    }

    template <class Update>
    static void update_pages(MonitoredRegion& entry, Update update) {
        try {
            update();
        } catch (const std::bad_alloc&) {
            entry.is_lost = true;
        }
    }

    template <class Visit>
    void for_each_affected(const MappingChange& change, Visit visit) {
        regions_.for_each_overlapping(change.range_, [&](MonitoredRegion& entry) {
            if (entry.serial < change.serial_limit_) visit(entry);
        });
    }

    bool has_change(const MonitoredRegion& entry, bool only_blocking) const {
        for (const MappingChange* change = changes_; change; change = change->next_) {
            if (change->range_.overlaps(entry.range) && entry.serial < change->serial_limit_ &&
                (change->blocks_checked_accesses_ || !only_blocking))
                return true;
        }
        return false;
    }

    /// Returns whether direct accesses may still be in progress.
    bool suspend_direct_access(MappingChange& change) {
        const std::lock_guard guard(mutex_);
        size_t affected_count = 0;
        bool needs_wait = false;
        SegmentLayout* previous_segment = nullptr;
        // Advances each segment's revocation epoch, for peers that copied a key entry before the
        // flag was cleared; pairs with RemoteMemory::run_with_hazard().
        const auto switch_segment = [&](SegmentLayout* segment) {
            if (SegmentLayout* previous = std::exchange(previous_segment, segment);
                previous && previous != segment)
                ++previous->revocation_epoch;
        };
        regions_.for_each_overlapping(change.range_, [&](MonitoredRegion& entry) {
            const bool restricts = get_effective_state(entry, change.state_) != PageState::writable;
            affected_count += restricts || !entry.is_intact() ? 1 : 0;
            if (!restricts) return;
            std::atomic_ref(entry.region->access) &= ~access_direct;
            needs_wait |= entry.is_intact() || has_change(entry, /*only_blocking=*/false);
            switch_segment(entry.segment);
        });
        switch_segment(nullptr);
        if (affected_count == 0) return false;
        change.serial_limit_ = next_serial_;
        change.next_ = std::exchange(changes_, &change);
        // Reserve now: a later chunk could be mapped at the addresses that the program unmaps.
        try {
            pool_.reserve(affected_count * os::NodePool::max_node_bytes / 2);
        } catch (const std::bad_alloc&) {
            // update_pages() handles the allocation failure.
        }
        return needs_wait;
    }

    void wait_for_accessors(os::Duration timeout) {
        os::synchronize_threads();
        std::unique_lock guard(mutex_);
        for (auto next = accessors_.begin(); next != accessors_.end();) {
            DirectAccessor* const accessor = *next;
            if (uint64_t state = 0; accessor->is_quiescent(state)) {
                ++next;
            } else {
                guard.unlock();
                wait_for_accessor(accessor, state, timeout);
                guard.lock();
                next = accessors_.upper_bound(accessor);
            }
        }
    }

    /// The accessor may be destroyed meanwhile.
    void wait_for_accessor(DirectAccessor* accessor, uint64_t state, os::Duration timeout) {
        const os::Deadline deadline(timeout);
        for (os::Backoff backoff;; backoff.wait()) {
            const std::lock_guard guard(mutex_);
            if (!accessors_.contains(accessor) || accessor->is_quiescent(state)) return;
            if (deadline.has_passed()) return accessor->handle_timeout();
        }
    }

    // A thread may hold several checked accesses, so none is blocked until all have ended.
    void block_checked_accesses(MappingChange& change, os::Duration timeout) {
        const os::Deadline deadline(timeout);
        for (os::Backoff backoff;; backoff.wait()) {
            const std::lock_guard guard(mutex_);
            bool is_in_use = false;
            for_each_affected(change, [&](const MonitoredRegion& entry) {
                is_in_use |= entry.checked_access_count != 0;
            });
            change.blocks_checked_accesses_ = !is_in_use || deadline.has_passed();
            if (change.blocks_checked_accesses_) return;
        }
    }

    StartFilter starts_;
    OwnedMutex mutex_;  // guards the members below; last in the lock order
    os::NodePool pool_;
    RegionTable regions_{&pool_};
    std::pmr::set<DirectAccessor*> accessors_{&pool_};
    MappingChange* changes_ = nullptr;  // the changes in progress
    uint64_t next_serial_ = 1;
};

// Its fork handler then runs before those that the program registers, which may call free().
[[gnu::constructor]] static void create_region_monitor() {
    RegionMonitor::get_instance();
}

void reserve_monitor_entry() {
    RegionMonitor::get_instance().reserve_entry();
}

void monitor_key(SegmentLayout& segment, uint32_t key, const Region& region, uint32_t parent_key) {
    RegionMonitor::get_instance().add_region(
        segment, segment.keys[key >> generation_bits].region, region,
        parent_key != 0 ? &segment.get_key_entry(parent_key).region : nullptr);
}

void unmonitor_key(const SegmentLayout& segment, uint32_t key) {
    RegionMonitor::get_instance().remove_region(segment.get_key_entry(key).region);
}

bool begin_checked_access(const Region& region, AddressRange range, bool writes) {
    return RegionMonitor::get_instance().begin_access(region, range, writes);
}

void end_checked_access(const Region& region) {
    RegionMonitor::get_instance().end_access(region);
}

bool has_writable_region_start(AddressRange range) {
    return RegionMonitor::get_instance().has_writable_start(range);
}

void DirectAccessor::add_to_monitor() {
    RegionMonitor::get_instance().add_accessor(*this);
}

void DirectAccessor::remove_from_monitor() {
    RegionMonitor::get_instance().remove_accessor(*this);
}

bool LockAccessor::is_quiescent(uint64_t& state) {
    return lock_.poll_grace_period(state);
}

MappingChange::MappingChange(AddressRange range, PageState state, os::Duration timeout) noexcept
    : range_(range), state_(state) {
    RegionMonitor::get_instance().begin_change(*this, timeout);
}

MappingChange::~MappingChange() {
    RegionMonitor::get_instance().end_change(*this);
}

void MappingChange::commit(AddressRange changed) noexcept {
    RegionMonitor::get_instance().commit_change(*this, [=](const auto&) { return changed; });
}

void MappingChange::commit_by_probing() noexcept {
    RegionMonitor::get_instance().commit_change(*this, [](const MonitoredRegion& entry) {
        const bool is_mapped =
            is_page_mapped(entry.range.start) || is_page_mapped(entry.range.end - 1);
        return is_mapped ? AddressRange{} : entry.range;
    });
}

}  // namespace pinbell::link
