// Replaces operator new, also in libpinbell, to count allocations and inject failures.
#pragma once

#include <cstdint>

namespace harness {

// Returns the number of live allocations.
std::int64_t count_heap_blocks();

enum class FailureMode { once_in_this_thread, once_anywhere, persistent };

// Fails the `nth` allocation after this call, counting from 1.
void inject_allocation_failure(std::int64_t nth, FailureMode mode);
// Returns whether a failure was injected.
bool stop_failing_allocations();

}  // namespace harness
