// Copies with non-temporal stores, which avoid reading each destination cache line before writing
// it.
#pragma once

#include <cstddef>

namespace pinbell::link {

/// A transfer of at least this size would evict its own start from the cache.
constexpr size_t min_streaming_bytes = 16 << 20;

/// The ranges may overlap. The stores are unordered, and all are visible on return.
[[gnu::noinline]] void copy_streaming(std::byte* destination, const std::byte* source,
                                      size_t length);

}  // namespace pinbell::link
