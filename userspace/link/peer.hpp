// One link to a process, which may be this one: the inbound ring, the doorbell and the TxChannel.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "link/consumer.hpp"
#include "link/tx_channel.hpp"

namespace pinbell::link {

enum class DrainResult {
    complete,  // handled the messages present at the call, or met the stop condition
    blocked,   // the peer holds the delivery lock, and rings the doorbell when it releases it
};

class Peer {
public:
    /// Appends the descriptors of the inbound ring and the doorbell to `hello_descriptors`.
    Peer(uint32_t process_index, uint32_t link_id, const os::DriverDomain* driver,
         std::vector<os::Descriptor>& hello_descriptors);

    uint32_t get_process_index() const { return process_index_; }
    uint32_t get_link_id() const { return link_id_; }
    const Doorbell& get_doorbell() const { return doorbell_; }
    HazardTable& get_hazards() const { return ring_.as<RingLayout>()->hazards; }

    ArmWord& get_arm_word(uint32_t index) const { return ring_.as<RingLayout>()->arm_words[index]; }
    void count_removed_export() const { ++ring_.as<RingLayout>()->removed_export_count; }

    /// Returns null until the peer's hello has been read.
    TxChannel* get_tx_channel() const {
        // Pairs with the release in set_tx_channel().
        return tx_channel_.load(std::memory_order_acquire);
    }
    void set_tx_channel(std::unique_ptr<TxChannel> tx_channel);

    /// Detects peer exit at once, from the liveness futex, while the peer's last threads may still
    /// be copying. A peer that has disconnected or corrupted the ring also counts as dead.
    bool is_dead() const {
        return is_disconnected() || is_corrupt() ||
               (get_tx_channel() && !get_tx_channel()->is_alive());
    }
    bool is_corrupt() const { return get_tx_channel() && get_tx_channel()->is_corrupt(); }
    /// Whether the link is closed: every thread of the peer has exited, or either side ran out of
    /// memory or descriptors.
    bool is_disconnected() const { return is_disconnected_.load(std::memory_order_acquire); }
    /// Whether the peer's process is running, regardless of the link's state.
    bool is_process_alive() const {
        return get_tx_channel() ? get_tx_channel()->is_alive() : !is_disconnected();
    }
    void mark_disconnected();

    /// Whether the peer is still using the revoked key or connection that `filter` selects.
    bool holds_hazard(HazardFilter filter) const;

    bool has_message() const { return consumer_.has_message(); }
    bool has_queued_request() const { return consumer_.has_queued_request(); }
    /// Only for the handler of drain_ring(); see Consumer.
    bool store_queued_write(std::byte* destination, const std::byte* payload, uint32_t length) {
        return consumer_.store_queued_write(destination, payload, length);
    }

    /// Held while inbound messages are handled.
    os::BiasedLock& get_inbound_lock() { return inbound_lock_; }

    /// Passes messages to `handle` until `should_stop()` is true. Requires get_inbound_lock().
    template <class Handler, class StopCondition>
    DrainResult drain_ring(Handler&& handle, StopCondition&& should_stop) {
        if (!consumer_.try_lock_delivery(is_disconnected())) return DrainResult::blocked;
        uint32_t limit = slot_count;
        for (uint32_t count = 0;
             count < limit && consumer_.consume_message(handle) && !should_stop(); ++count) {
            if (consumer_.holds_delivery_lock()) [[likely]]
                continue;
            if (!consumer_.try_lock_delivery(is_disconnected())) return DrainResult::blocked;
            // That message may have been interrupted. Only a faulty peer reaches the bound.
            limit = std::min(limit + 1, 64 * slot_count);
        }
        consumer_.unlock_delivery();
        return DrainResult::complete;
    }

    /// Call after drain_ring(), and without the inbound lock: the woken thread may preempt this
    /// one.
    void report_ring_progress() const {
        if (consumer_.is_progress_requested()) report_progress();
    }
    /// Wakes the peer's progress thread if one of its QPs sleeps on this process.
    void report_progress() const;

private:
    const uint32_t process_index_;
    const uint32_t link_id_;
    os::Mapping ring_;
    Doorbell doorbell_;
    os::BiasedLock inbound_lock_;
    LockAccessor accessor_{inbound_lock_};
    Consumer consumer_;
    std::unique_ptr<TxChannel> owned_tx_channel_;
    std::atomic<TxChannel*> tx_channel_{nullptr};
    std::atomic<bool> is_disconnected_{false};
};

}  // namespace pinbell::link
