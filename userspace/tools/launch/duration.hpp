#pragma once

#include <chrono>
#include <string_view>

namespace pinbell::launch {

/// Parses "30", "1.5s" or "5m". Throws std::invalid_argument unless it is from 100 ms to 24 h.
std::chrono::milliseconds parse_duration(std::string_view text);

}  // namespace pinbell::launch
