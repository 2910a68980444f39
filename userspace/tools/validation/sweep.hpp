#pragma once

#include <array>
#include <optional>
#include <vector>

#include "options.hpp"
#include "path_bytes.hpp"

namespace pinbell::validation {

class ProcessPair;

// Values are medians over the rounds, in GB/s (10^9 bytes) or nanoseconds.
struct Measurement {
    double value;
    double ratio;  // to the baseline of the same round
    std::optional<PathBytes> path_bytes;
};

struct Row {
    Memory memory;
    size_t message_bytes;
    bool receiver_reads;
    size_t rounds;
    double baseline;
    std::array<Measurement, verbs_operations.size()> measurements;
};

// Measures and then verifies each size on each kind of memory.
std::vector<Row> run_sweep(ProcessPair& pair, Metric metric, const Options& options);

}  // namespace pinbell::validation
