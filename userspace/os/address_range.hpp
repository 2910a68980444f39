// A half-open range of this process's virtual addresses, and the protection of its pages.
#pragma once

#include <cstdint>

namespace pinbell::os {

struct AddressRange {
    uint64_t start = 0;
    uint64_t end = 0;

    bool is_empty() const { return start >= end; }
    bool overlaps(AddressRange other) const { return start < other.end && other.start < end; }
};

constexpr AddressRange all_addresses{0, UINT64_MAX};

/// In ascending order of restriction.
enum class PageState : uint8_t { writable, read_only, inaccessible, unmapped };

}  // namespace pinbell::os
