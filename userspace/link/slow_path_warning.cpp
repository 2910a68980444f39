#include "link/slow_path_warning.hpp"

#include <atomic>

#include "os/log.hpp"

namespace pinbell::link {

void count_slow_transfer(uint64_t length_bytes) noexcept {
    // A system call costs about as much as copying this many bytes.
    constexpr uint64_t overhead_bytes = 8 << 10;
    constexpr uint64_t threshold_bytes = 1 << 30;  // about a quarter of a second
    static constinit std::atomic<uint64_t> total_bytes{0};
    // A racy load and store avoids an atomic addition; lost updates are harmless.
    const uint64_t previous = total_bytes.load(std::memory_order_relaxed);
    if (previous >= threshold_bytes) return;
    const uint64_t total = previous + length_bytes + overhead_bytes;
    total_bytes.store(total, std::memory_order_relaxed);
    static constinit std::atomic<bool> has_warned{false};
    if (total < threshold_bytes || has_warned.exchange(true)) return;
    os::log_warning(
        "transfers are slower than they could be, since a peer's memory cannot be mapped; "
        "`pinbell doctor` shows how to use the module, and memory from pinbell_alloc needs none");
}

}  // namespace pinbell::link
