// RLIMIT_MEMLOCK, which bounds the memory that the module pins for a user.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace pinbell::host {

// Typical programs exceed a lower limit.
inline constexpr uint64_t recommended_pin_limit_bytes = uint64_t{1} << 30;

// In bytes, for all the user's processes together. Empty if no limit applies to this process.
std::optional<uint64_t> get_pin_limit_bytes();

std::string get_pin_limit_remedy();

}  // namespace pinbell::host
