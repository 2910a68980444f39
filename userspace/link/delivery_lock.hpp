// Decides which side of a ring copies the queued payloads to their destinations. It is Dekker's
// algorithm, except that the producer can also take the lock from a consumer that is stopped: the
// consumer's copies are restartable, and guarded by `producer_state`.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "os/restartable_copy.hpp"

namespace pinbell::link {

/// Any value other than those named here is corruption, and counts as unlocked.
class DeliveryLock {
public:
    /// Returns the producer's state, for has_no_lock_request(). If it returns no value, the
    /// producer holds the lock, and rings the doorbell afterwards.
    std::optional<uint32_t> try_lock_for_consumer(bool ignores_producer) {
        for (;;) {
            consumer_state_.exchange(active);
            const uint32_t state = producer_state_.load();
            if (!is_held(state) || ignores_producer) [[likely]]
                return state;
            consumer_state_.exchange(waiting);
            if (is_held(producer_state_.load())) return std::nullopt;
        }
    }
    /// If false, the consumer must lock again before it handles another message.
    bool has_no_lock_request(uint32_t producer_state) const {
        return producer_state_.load(std::memory_order_relaxed) == producer_state;
    }
    // Pairs with the load in is_consumer_active().
    void unlock_for_consumer() { consumer_state_.store(idle, std::memory_order_release); }

    /// The producer holds the lock if is_consumer_active() is false afterwards. Either way it must
    /// call unlock_for_producer(). `attempt_count` differs in each call.
    void request_lock(uint32_t attempt_count) {
        producer_state_.exchange(attempt_count << 8 | held);
    }
    bool is_consumer_active() const { return consumer_state_.load() == active; }
    /// Returns whether the consumer needs a doorbell.
    bool unlock_for_producer(uint32_t attempt_count) {
        producer_state_.exchange(attempt_count << 8);
        return consumer_state_.load() != idle;
    }

    os::RestartableCopy begin_copy(uint32_t producer_state) {
        return {&producer_state_, producer_state, checkpoint_};
    }

    /// Its progress is that of a queued WRITE, as encode_progress() gives it.
    os::CopyCheckpoint& get_checkpoint() { return checkpoint_; }

    static uint64_t encode_progress(uint32_t slot_index, uint32_t done_bytes) {
        return uint64_t{slot_index} << 32 | done_bytes;
    }
    /// Returns how many of the message's `length` bytes are in place.
    static uint32_t decode_progress(uint64_t progress, uint32_t slot_index, uint32_t length) {
        const uint64_t done_bytes = progress - encode_progress(slot_index, 0);
        return done_bytes <= length ? done_bytes : 0;
    }

private:
    enum : uint32_t { idle, active, waiting };
    static constexpr uint32_t held = 1;

    static bool is_held(uint32_t producer_state) { return producer_state % 256 == held; }

    std::atomic<uint32_t> consumer_state_;
    std::atomic<uint32_t> producer_state_;
    os::CopyCheckpoint checkpoint_;
};

}  // namespace pinbell::link
