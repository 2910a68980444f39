// Wraps a call that changes the address space, so that no request touches the wrong memory.
#pragma once

#include <unistd.h>

#include "link/memory_hooks.hpp"

namespace pinbell::memory {

using os::AddressRange;
using os::PageState;

inline bool has_regions() {
    return pinbell_private_memory.has_regions.load(std::memory_order_relaxed);
}

inline uint64_t round_up_to_page(uint64_t address) {
    const uint64_t mask = getpagesize() - 1;
    return (address + mask) & ~mask;
}

inline AddressRange make_page_range(const void* address, size_t length_bytes) {
    const auto start = reinterpret_cast<uintptr_t>(address);
    return {start, round_up_to_page(start + length_bytes)};
}

/// `change()` returns the part of `candidate` that now has `state`.
template <class Change>
void change_mapping(AddressRange candidate, PageState state, Change change) {
    const auto call = [](void* context) -> AddressRange {
        return (*static_cast<Change*>(context))();
    };
    pinbell_private_memory.change_mapping(candidate, state, call, &change);
}

}  // namespace pinbell::memory
