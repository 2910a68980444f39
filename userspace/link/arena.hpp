// The allocator behind pinbell_alloc. Its blocks lie in a few large sealed memfds, which peers can
// map without the module.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pinbell::link {

/// Returns a zeroed, page-aligned block.
std::byte* allocate_shareable(uint64_t length_bytes);

/// Whether `memory` and `length_bytes` match exactly one allocate_shareable() call.
bool is_whole_block(std::byte* memory, uint64_t length_bytes);

/// Throws ENOENT unless `memory` is a live block from allocate_shareable().
void free_shareable(std::byte* memory);

}  // namespace pinbell::link
