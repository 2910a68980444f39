// Shows one peer whether a CQ is armed. The sender of a message claims the word and signals the
// CQ's completion channel itself, so that a sleeping program is woken once.
#pragma once

#include <atomic>
#include <cstdint>

namespace pinbell::link {

/// Each link has one word for each CQ that has an index. Index 0 means none, and is never armed.
constexpr uint32_t arm_word_count = 4096;

enum class ArmState : uint32_t {
    disarmed,
    solicited_only,
    armed,
    claimed,   // the sender is about to signal the channel
    signaled,  // it has done so
};

class ArmWord {
public:
    struct Value {
        static Value make(uint32_t channel_id, ArmState state) {
            return {channel_id << state_bits | static_cast<uint32_t>(state)};
        }
        ArmState get_state() const { return ArmState{bits % (1U << state_bits)}; }
        uint32_t get_channel_id() const { return bits >> state_bits; }
        bool is_claimed() const { return get_state() >= ArmState::claimed; }

        uint32_t bits;
    };

    static constexpr uint32_t state_bits = 3;
    static constexpr uint32_t max_channel_id = UINT32_MAX >> state_bits;

    Value load() const { return value_.load(std::memory_order_relaxed); }

    /// For the owner, which calls fence_after_arming() and then checks the ring again.
    void arm(uint32_t channel_id, ArmState state) {
        value_.store(Value::make(channel_id, state), std::memory_order_relaxed);
    }
    /// Pairs with RemoteDoorbell::fence_before_ring().
    static void fence_after_arming() { std::atomic_thread_fence(std::memory_order_seq_cst); }
    /// Returns the last value, from which the owner learns whether the sender signals.
    Value disarm() { return value_.exchange({}); }

    /// Returns false if the other side has changed the word from `expected`.
    bool change_state(Value expected, ArmState state) {
        return value_.compare_exchange_strong(expected,
                                              Value::make(expected.get_channel_id(), state));
    }

private:
    std::atomic<Value> value_;
};

}  // namespace pinbell::link
