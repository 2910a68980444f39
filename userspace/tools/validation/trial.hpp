#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace pinbell::validation {

enum class Metric { bandwidth, latency };

enum class Memory { library, ordinary };

// The baseline is the same work without verbs: memcpy, or a cache line transfer.
enum class Operation { baseline, write, read, send };

inline constexpr std::array verbs_operations{Operation::write, Operation::read, Operation::send};

// One timed run of messages.
struct Trial {
    Metric metric;
    Operation operation;
    bool receiver_reads;
    uint64_t message_count;
};

constexpr const char* get_name(Memory memory) {
    return std::array{"library", "ordinary"}[static_cast<size_t>(memory)];
}

constexpr const char* get_name(Operation operation) {
    return std::array{"baseline", "write", "read", "send"}[static_cast<size_t>(operation)];
}

}  // namespace pinbell::validation
