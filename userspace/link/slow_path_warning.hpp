// A one-time warning for a process that spends noticeable time on the copied and assisted paths.
#pragma once

#include <cstdint>

namespace pinbell::link {

/// Counts one copied or assisted transfer, and logs the warning when the total passes a threshold.
[[gnu::noinline]] void count_slow_transfer(uint64_t length_bytes) noexcept;

}  // namespace pinbell::link
