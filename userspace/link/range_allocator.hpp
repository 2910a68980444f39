// A best-fit allocator of ranges in an offset space. Each operation takes logarithmic time.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace pinbell::link {

/// Offsets are aligned to the greatest common divisor of the lengths.
class RangeAllocator {
public:
    explicit RangeAllocator(uint64_t capacity) { insert_range(allocate_nodes(), 0, capacity); }

    std::optional<uint64_t> allocate(uint64_t length);
    /// Leaks the range if it has no free neighbour and allocating its nodes fails.
    void free(uint64_t offset, uint64_t length) noexcept;

private:
    using ByOffset = std::map<uint64_t, uint64_t>;
    using ByLength = std::set<std::pair<uint64_t, uint64_t>>;
    /// A resized range reuses its nodes, so an allocation failure cannot leave a partial update.
    using Nodes = std::pair<ByOffset::node_type, ByLength::node_type>;

    static Nodes allocate_nodes();
    void insert_range(Nodes nodes, uint64_t offset, uint64_t length);
    Nodes extract_range(ByOffset::iterator range);

    ByOffset by_offset_;  // free ranges: offset to length
    ByLength by_length_;  // the same ranges, as (length, offset)
};

}  // namespace pinbell::link
