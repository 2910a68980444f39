// The monitored regions, by key entry and by address. Regions may overlap.
#pragma once

#include <algorithm>
#include <bit>
#include <map>
#include <memory_resource>
#include <set>
#include <utility>

#include "link/segment_layout.hpp"
#include "os/page_state_map.hpp"

namespace pinbell::link {

struct MonitoredRegion {
    SegmentLayout* segment;
    Region* region;  // in a key entry
    os::AddressRange range;
    uint64_t serial;  // grows with each registration
    bool is_writable;
    bool is_lost = false;  // a change could not be recorded, so all of it counts as unmapped
    uint32_t checked_access_count = 0;
    os::PageStateMap pages;

    bool is_intact() const { return !is_lost && pages.is_all_writable(); }
};

class RegionTable {
public:
    explicit RegionTable(std::pmr::memory_resource* memory) : regions_(memory), index_(memory) {}

    size_t size() const { return regions_.size(); }

    MonitoredRegion* find(const Region* region) {
        const auto found = regions_.find(region);
        return found == regions_.end() ? nullptr : &found->second;
    }

    MonitoredRegion& insert(MonitoredRegion added) {
        MonitoredRegion& entry = regions_.emplace(added.region, std::move(added)).first->second;
        index_.insert(make_index_key(entry));
        return entry;
    }

    void erase(MonitoredRegion& entry) {
        index_.erase(make_index_key(entry));
        regions_.erase(entry.region);
    }

    template <class Visit>
    void for_each_overlapping(os::AddressRange range, Visit visit) {
        for (auto key = index_.begin(); key != index_.end();) {
            const unsigned size_class = key->size_class;
            const uint64_t max_length = UINT64_MAX >> (64 - size_class);
            key = index_.lower_bound({size_class, range.start - std::min(range.start, max_length)});
            for (; key != index_.end() && key->size_class == size_class && key->start < range.end;
                 ++key) {
                if (key->entry->range.overlaps(range)) visit(*key->entry);
            }
            key = index_.lower_bound({size_class + 1});
        }
    }

private:
    /// The size class bounds how far before a range an overlapping region can start.
    struct IndexKey {
        unsigned size_class;
        uint64_t start;
        MonitoredRegion* entry;

        auto operator<=>(const IndexKey&) const = default;
    };

    static IndexKey make_index_key(MonitoredRegion& entry) {
        const auto [start, end] = entry.range;
        return {static_cast<unsigned>(std::bit_width(end - start)), start, &entry};
    }

    std::pmr::map<const Region*, MonitoredRegion> regions_;
    std::pmr::set<IndexKey> index_;
};

}  // namespace pinbell::link
