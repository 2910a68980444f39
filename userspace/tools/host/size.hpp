#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace pinbell::host {

inline constexpr size_t KiB = 1024;
inline constexpr size_t MiB = 1024 * KiB;
inline constexpr size_t GiB = 1024 * MiB;
inline constexpr size_t TiB = 1024 * GiB;

// Parses "4096", "64k" or "1 MiB", and throws std::invalid_argument if the result is outside
// [min_bytes, max_bytes].
size_t parse_size(std::string_view text, size_t min_bytes, size_t max_bytes);

// Formats `bytes` exactly, in the largest unit that divides it.
std::string format_size(size_t bytes);

}  // namespace pinbell::host
