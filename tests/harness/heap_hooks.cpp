#include "harness/heap_hooks.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <mutex>
#include <new>

#include "harness/got_hooks.h"

namespace {

using harness::FailureMode;

constexpr std::int64_t no_failure = INT64_MAX;

// Relaxed, so that they hide no race from ThreadSanitizer.
constexpr auto relaxed = std::memory_order_relaxed;
std::atomic<std::int64_t> live_block_count{0};
std::atomic<std::int64_t> allocations_until_failure{no_failure};
std::atomic<FailureMode> failure_mode{FailureMode::once_anywhere};
thread_local bool is_injecting_thread = false;

// In older ASan runtimes, a forked child can inherit an allocator lock that another thread holds.
std::mutex allocator_lock;
const bool has_fork_handlers = [] {
    const auto unlock = [] { allocator_lock.unlock(); };
    return dlsym(RTLD_DEFAULT, "__asan_init") != nullptr &&
           pthread_atfork([] { allocator_lock.lock(); }, unlock, unlock) == 0;
}();

std::unique_lock<std::mutex> lock_against_fork() {
    return has_fork_handlers ? std::unique_lock(allocator_lock) : std::unique_lock<std::mutex>();
}

bool should_inject_failure() {
    const FailureMode mode = failure_mode.load(relaxed);
    if (mode == FailureMode::once_in_this_thread && !is_injecting_thread) return false;
    const std::int64_t remaining = allocations_until_failure.fetch_sub(1, relaxed) - 1;
    return remaining == 0 || (remaining < 0 && mode == FailureMode::persistent);
}

void* try_allocate(std::size_t alignment, std::size_t size) {
    const auto guard = lock_against_fork();
    void* block = nullptr;
    if (should_inject_failure() ||
        posix_memalign(&block, std::max(alignment, alignof(std::max_align_t)), size) != 0)
        return nullptr;
    live_block_count.fetch_add(1, relaxed);
    return block;
}

void* allocate(std::size_t size, std::size_t alignment) {
    if (void* block = try_allocate(alignment, size)) return block;
    throw std::bad_alloc();
}

void release(void* block) {
    if (block != nullptr) live_block_count.fetch_sub(1, relaxed);
    const auto guard = lock_against_fork();
    std::free(block);
}

// libpinbell's private operator new and operator delete call these functions.
[[gnu::constructor]] void redirect_library_heap() {
    constexpr const char* library = "libpinbell.so.1";
    const auto allocate_unaligned = [](std::size_t size) { return try_allocate(0, size); };
    harness::redirect_import(library, "malloc", reinterpret_cast<void*>(+allocate_unaligned));
    harness::redirect_import(library, "aligned_alloc", reinterpret_cast<void*>(try_allocate));
    harness::redirect_import(library, "free", reinterpret_cast<void*>(release));
}

}  // namespace

// libstdc++'s other overloads forward to the basic ones, but a sanitizer's do not.
void* operator new(std::size_t size) {
    return allocate(size, 0);
}
void* operator new[](std::size_t size) {
    return allocate(size, 0);
}
void* operator new(std::size_t size, std::align_val_t alignment) {
    return allocate(size, static_cast<std::size_t>(alignment));
}
void operator delete(void* block) noexcept {
    release(block);
}
void operator delete[](void* block) noexcept {
    release(block);
}
void operator delete(void* block, std::size_t) noexcept {
    release(block);
}
void operator delete[](void* block, std::size_t) noexcept {
    release(block);
}
void operator delete(void* block, std::align_val_t) noexcept {
    release(block);
}
void operator delete(void* block, std::size_t, std::align_val_t) noexcept {
    release(block);
}

namespace harness {

std::int64_t count_heap_blocks() {
    return live_block_count.load(relaxed);
}

void inject_allocation_failure(std::int64_t nth, FailureMode mode) {
    is_injecting_thread = true;
    failure_mode.store(mode, relaxed);
    allocations_until_failure.store(nth, relaxed);
}

bool stop_failing_allocations() {
    is_injecting_thread = false;
    return allocations_until_failure.exchange(no_failure, relaxed) <= 0;
}

}  // namespace harness
