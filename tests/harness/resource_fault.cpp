#include "harness/resource_fault.h"

#include <fcntl.h>

#include "harness/heap_hooks.h"

namespace harness {

void ResourceFault::enable_fault() {
    if (kind_ == memory)
        return inject_allocation_failure(allowed_count_ + 1, FailureMode::once_in_this_thread);
    int limit = 0;
    for (int unused = 0; fcntl(limit, F_GETFD) >= 0 || unused++ < allowed_count_;) ++limit;
    CHECK_OK(getrlimit(RLIMIT_NOFILE, &saved_limit_));
    const rlimit reduced_limit{static_cast<rlim_t>(limit), saved_limit_.rlim_max};
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &reduced_limit));
}

void ResourceFault::disable_fault() {
    if (kind_ == memory) {
        was_injected_ = stop_failing_allocations();
    } else {
        CHECK_OK(setrlimit(RLIMIT_NOFILE, &saved_limit_));
    }
}

}  // namespace harness
