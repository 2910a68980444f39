// An object in memory that a test shares with the processes that it forks afterwards.
#pragma once

#include <sys/mman.h>

#include <new>

#include "harness/check.h"

namespace sanity {

// The object is never destroyed or unmapped.
template <class T>
T& make_shared_between_processes() {
    return *new (CHECK_OK(
        mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))) T();
}

}  // namespace sanity
