// The device's limits, as ibv_query_device reports them.
#pragma once

#include "link/segment_layout.hpp"
#include "os/error.hpp"

namespace pinbell::verbs {

constexpr uint8_t port_number = 1;
constexpr uint32_t max_sge = link::max_sge;
constexpr uint32_t max_inline_bytes = 512;
constexpr uint32_t max_queue_depth = 32768;
constexpr uint32_t max_cq_depth = (1U << 22) - 1;
constexpr uint32_t max_message_bytes = 1U << 31;
constexpr uint32_t max_reads_in_flight = 16;
constexpr uint8_t max_retries = 7;
constexpr uint32_t mtu_bytes = 4096;
constexpr uint64_t max_device_memory_bytes = 256 << 20;
constexpr uint32_t max_groups_per_qp = 256;
// These three apply to each context.
constexpr uint32_t max_cq_count = 1 << 16;
constexpr uint32_t max_pd_count = 1 << 16;
constexpr uint32_t max_ah_count = 1 << 20;
constexpr uint32_t psn_mask = 0xffffff;

inline void check_limit(const char* name, uint64_t value, uint64_t limit) {
    if (value > limit) os::throw_error(EINVAL, "{} is {}; the limit is {}", name, value, limit);
}

inline void check_supported(const char* name, uint64_t flags, uint64_t supported) {
    if ((flags & ~supported) != 0)
        os::throw_error(EOPNOTSUPP, "pinbell0 does not support {} {:#x}", name, flags & ~supported);
}

}  // namespace pinbell::verbs
