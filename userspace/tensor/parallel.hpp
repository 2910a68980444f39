// Splits a large copy among threads, since one core cannot saturate the memory bandwidth.
#pragma once

#include <cstdint>
#include <functional>

namespace pinbell::tensor {

/// The size into which callers split a copy.
constexpr uint64_t max_job_bytes = 4 << 20;

/// Calls `job(index)` for each index below `job_count`, on up to one thread per max_job_bytes of
/// `total_bytes`. After a job throws, no further job starts, and the first exception is rethrown.
void run_in_parallel(size_t job_count, uint64_t total_bytes,
                     const std::function<void(size_t)>& job);

}  // namespace pinbell::tensor
