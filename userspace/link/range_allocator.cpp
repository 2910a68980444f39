#include "link/range_allocator.hpp"

#include <utility>

#include "os/error.hpp"

namespace pinbell::link {

std::optional<uint64_t> RangeAllocator::allocate(uint64_t length) {
    const auto fit = by_length_.lower_bound({length, 0});
    if (fit == by_length_.end()) return std::nullopt;
    const auto [available, offset] = *fit;
    Nodes nodes = extract_range(by_offset_.find(offset));
    if (available > length) insert_range(std::move(nodes), offset + length, available - length);
    return offset;
}

void RangeAllocator::free(uint64_t offset, uint64_t length) noexcept {
    Nodes nodes;
    if (const auto after = by_offset_.find(offset + length); after != by_offset_.end()) {
        length += after->second;
        nodes = extract_range(after);
    }
    if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
        --before;
        if (before->first + before->second == offset) {
            offset = before->first;
            length += before->second;
            nodes = extract_range(before);
        }
    }
    if (nodes.first ||
        os::catch_to_errno("freeing a range", [&] { nodes = allocate_nodes(); }) == 0)
        insert_range(std::move(nodes), offset, length);
}

RangeAllocator::Nodes RangeAllocator::allocate_nodes() {
    return {ByOffset{{0, 0}}.extract(0), ByLength{{0, 0}}.extract({0, 0})};
}

void RangeAllocator::insert_range(Nodes nodes, uint64_t offset, uint64_t length) {
    nodes.first.key() = offset;
    nodes.first.mapped() = length;
    nodes.second.value() = {length, offset};
    by_offset_.insert(std::move(nodes.first));
    by_length_.insert(std::move(nodes.second));
}

RangeAllocator::Nodes RangeAllocator::extract_range(ByOffset::iterator range) {
    auto by_length = by_length_.extract({range->second, range->first});
    return {by_offset_.extract(range), std::move(by_length)};
}

}  // namespace pinbell::link
