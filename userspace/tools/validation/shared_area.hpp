#pragma once

#include <atomic>

#include "layout.hpp"

namespace pinbell::validation {

// Anonymous shared memory, mapped before the fork. It holds the baselines' data, and the flow
// control counters that keep a sender from overrunning its receiver.
class SharedArea {
public:
    // Each is stored with release by one process and loaded with acquire by the other. They are two
    // cache lines apart because CPUs prefetch lines in pairs.
    struct Counters {
        alignas(2 * cache_line_bytes) std::atomic<uint64_t> produced;  // by the initiator
        alignas(2 * cache_line_bytes) std::atomic<uint64_t> consumed;  // by the target
    };

    explicit SharedArea(size_t buffer_bytes);
    SharedArea(const SharedArea&) = delete;
    SharedArea& operator=(const SharedArea&) = delete;
    ~SharedArea();

    Counters& get_counters() const { return *counters_; }

    // Page-aligned; the destination of the memcpy baseline.
    uint8_t* get_baseline_buffer() const { return baseline_buffer_; }

private:
    size_t length_bytes_;
    Counters* counters_;
    uint8_t* baseline_buffer_;
};

}  // namespace pinbell::validation
