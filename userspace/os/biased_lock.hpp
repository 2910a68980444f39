// The data path's lock: a biased spin lock, whose bias is revoked with membarrier().
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace pinbell::os {

inline uintptr_t get_thread_pointer() {
    return reinterpret_cast<uintptr_t>(__builtin_thread_pointer());
}

/// Executes a full memory barrier on every running thread of this process.
void synchronize_threads();

/// Becomes biased towards a thread that acquires it many times in a row. That thread then acquires
/// it with plain stores, and the next other thread pays for a membarrier() instead. A message
/// passes through six locks, and six atomic exchanges would cost half a cache line transfer.
class BiasedLock {
public:
    void lock() {
        if (!try_lock_biased()) lock_unbiased(true);
    }

    /// May wait for the bias owner to unlock, so it must obey the lock order like lock().
    bool try_lock() { return try_lock_biased() || lock_unbiased(false); }

    // Pairs with the acquires in lock_unbiased() and revoke_bias().
    void unlock() { acquired_flag_->store(false, std::memory_order_release); }

    /// For a lock that the program promises to use from one thread: it is biased at once.
    void set_single_threaded() { bias_threshold_ = 0; }

    /// Returns whether every other thread that held the lock at the last synchronize_threads() has
    /// since released it. Neither locks nor waits. `state` must be 0 for the first call.
    bool poll_grace_period(uint64_t& state);

private:
    static constexpr uintptr_t bias_slot_count = 4;  // fits the low bits of a thread pointer

    bool try_lock_biased() {
        const uintptr_t bias = bias_.load(std::memory_order_relaxed);
        const uintptr_t bias_slot = bias ^ get_thread_pointer();
        if (bias_slot >= bias_slot_count) return false;
        is_slot_locked_[bias_slot].store(true, std::memory_order_relaxed);
        // The store and the load are ordered by the membarrier() in revoke_bias().
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (bias_.load(std::memory_order_acquire) != bias) [[unlikely]] {
            is_slot_locked_[bias_slot].store(false, std::memory_order_release);
            return false;
        }
        acquired_flag_ = &is_slot_locked_[bias_slot];
        return true;
    }

    [[gnu::noinline]] bool lock_unbiased(bool should_wait);
    void revoke_bias();
    void update_bias();

    std::atomic<uintptr_t> bias_{0};  // the owner's thread pointer, ORed with its slot
    std::atomic<bool>* acquired_flag_ = nullptr;
    // A slot is never reassigned: a former bias owner may be about to store to it.
    std::array<std::atomic<bool>, bias_slot_count> is_slot_locked_{};
    std::atomic<bool> is_locked_{false};  // by lock_unbiased(); guards the fields below
    uint16_t repeat_count_ = 0;
    uint16_t bias_threshold_ = 64;
    // poll_grace_period() reads these without the lock.
    std::atomic<uint32_t> unbiased_entry_count_{0};
    std::atomic<uintptr_t> last_thread_{0};
    std::array<std::atomic<uintptr_t>, bias_slot_count> slot_owners_{};
};

}  // namespace pinbell::os
