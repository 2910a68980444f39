#include "os/biased_lock.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "os/deadline.hpp"

namespace pinbell::os {
namespace {

bool call_membarrier(int command) {
    return syscall(SYS_membarrier, command, 0, 0) == 0;
}

// Registered at load time, because that is slow once threads exist. A forked child inherits it.
const bool is_bias_supported = call_membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);

}  // namespace

void synchronize_threads() {
    // A seccomp filter may have been installed since. No store stays in a store buffer for 10 ms.
    if (!call_membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
        sleep_for(std::chrono::milliseconds(10));
}

bool BiasedLock::poll_grace_period(uint64_t& state) {
    constexpr auto relaxed = std::memory_order_relaxed;
    // These acquires pair with the releases in lock_unbiased() and unlock().
    const uint64_t entry_count = unbiased_entry_count_.load(std::memory_order_acquire) + 1ULL;
    if (state == 0) state = entry_count;
    bool is_held = is_locked_.load(std::memory_order_acquire) &&
                   last_thread_.load(relaxed) != get_thread_pointer();
    for (uintptr_t bias_slot = 0; bias_slot < bias_slot_count; ++bias_slot)
        is_held |= is_slot_locked_[bias_slot].load(std::memory_order_acquire) &&
                   slot_owners_[bias_slot].load(relaxed) != get_thread_pointer();
    if (!is_held || state != entry_count) return true;
    // A busy bias owner may never be observed unlocked. Invalidating its bias sends its next
    // acquisition through lock_unbiased(), which is counted.
    constexpr uintptr_t invalid_thread_bit = 1ULL << 63;
    if (uintptr_t bias = bias_.load(relaxed); bias != 0)
        bias_.compare_exchange_strong(bias, bias | invalid_thread_bit);
    return false;
}

bool BiasedLock::lock_unbiased(bool should_wait) {
    Backoff backoff;
    while (is_locked_.load(std::memory_order_relaxed) ||
           is_locked_.exchange(true, std::memory_order_acquire)) {
        if (!should_wait) return false;
        backoff.wait();
    }
    if (bias_.load(std::memory_order_relaxed) != 0) revoke_bias();
    acquired_flag_ = &is_locked_;
    unbiased_entry_count_.store(unbiased_entry_count_.load(std::memory_order_relaxed) + 1,
                                std::memory_order_release);
    update_bias();
    return true;
}

void BiasedLock::revoke_bias() {
    const uintptr_t bias_slot = bias_.exchange(0) % bias_slot_count;
    synchronize_threads();
    for (Backoff backoff; is_slot_locked_[bias_slot].load(std::memory_order_acquire);)
        backoff.wait();
    // Exponential backoff: each revocation doubles the threshold.
    bias_threshold_ = std::clamp(2 * bias_threshold_, 64, 1 << 14);
}

void BiasedLock::update_bias() {
    const uintptr_t thread = get_thread_pointer();
    repeat_count_ = thread == last_thread_.load(std::memory_order_relaxed) ? repeat_count_ + 1 : 0;
    last_thread_.store(thread, std::memory_order_relaxed);
    if (repeat_count_ < bias_threshold_ || !is_bias_supported) return;
    repeat_count_ = 0;
    for (uintptr_t bias_slot = 0; bias_slot < bias_slot_count; ++bias_slot) {
        const uintptr_t slot_owner = slot_owners_[bias_slot].load(std::memory_order_relaxed);
        if (slot_owner != 0 && slot_owner != thread) continue;
        slot_owners_[bias_slot].store(thread, std::memory_order_relaxed);
        bias_.store(thread | bias_slot, std::memory_order_relaxed);
        return;
    }
}

}  // namespace pinbell::os
