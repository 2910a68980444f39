// The consumer side of a single-producer, single-consumer ring.
#pragma once

#include <atomic>

#include "link/ring_layout.hpp"

namespace pinbell::link {

/// Every method except has_message() and has_queued_request() requires the caller's lock.
class Consumer {
public:
    explicit Consumer(RingLayout& ring) : ring_(ring) {}

    bool has_message() const { return is_published(head_.load(std::memory_order_relaxed)); }

    /// Whether the next message is a queued request.
    bool has_queued_request() const {
        const RingCursor head = head_.load(std::memory_order_relaxed);
        return is_published(head) && is_queued_request(ring_.get_slot(head).header.opcode);
    }

    /// Fails while the producer is in Producer::deliver_queued_payloads().
    bool try_lock_delivery(bool ignores_producer = false) {
        const auto state = ring_.delivery_lock.try_lock_for_consumer(ignores_producer);
        producer_state_ = state.value_or(0);
        return state.has_value();
    }
    /// If false, the caller must call try_lock_delivery() again before consume_message().
    bool holds_delivery_lock() const {
        return ring_.delivery_lock.has_no_lock_request(producer_state_);
    }
    void unlock_delivery() {
        // A checkpoint must not outlive its message, since slot indexes wrap.
        if (uint64_t& progress = ring_.delivery_lock.get_checkpoint().progress;
            progress != 0 && progress >> 32 != head_.load(std::memory_order_relaxed).slots)
            progress = 0;
        ring_.delivery_lock.unlock_for_consumer();
    }

    /// For the handler of a queued_write. Returns false if the producer has requested the delivery
    /// lock; the handler then returns NakCode::interrupted.
    bool store_queued_write(std::byte* destination, const std::byte* payload, uint32_t length);

    /// Calls `handle(header, payload)` for the next message, and stores the NakCode that it returns
    /// in the slot. Returns false if the ring is empty. An interrupted message stays in it.
    template <class Handler>
    bool consume_message(Handler&& handle) {
        RingCursor head = head_.load(std::memory_order_relaxed);
        if (!is_published(head)) return false;
        RingSlot& slot = ring_.get_slot(head);
        const RingHeader header = load_header(slot.header);
        std::byte* const payload = ring_.advance_cursor(head, header);
        if (header.length > inline_payload_bytes) prefetch_payload(payload, header.length);
        const NakCode nak_code = handle(header, payload);
        if (nak_code != NakCode::none) [[unlikely]] {
            if (nak_code == NakCode::interrupted) return true;
            slot.nak_code = nak_code;
        }
        head_.store(head, std::memory_order_relaxed);
        // The ACK: publishes the NAK code and any response, and frees the slot. Pairs with the
        // acquire in Producer::load_consumer_cursor().
        ring_.consumed.store(head, std::memory_order_release);
        return true;
    }

    bool is_progress_requested() const {
        return ring_.progress_requested.load(std::memory_order_relaxed) != 0;
    }

private:
    /// Overlaps the cache misses with header validation. The hardware prefetcher covers longer
    /// copies.
    static void prefetch_payload(const std::byte* payload, uint32_t length) {
        if (length > (8 << 10)) return;
        for (uint32_t line = 0; line < length; line += 64) __builtin_prefetch(payload + line);
    }
    bool is_published(RingCursor cursor) const {
        // Pairs with the release in Producer::push_message().
        return ring_.get_slot(cursor).sequence.load(std::memory_order_acquire) ==
               static_cast<uint16_t>(cursor.slots + 1);
    }

    RingLayout& ring_;
    std::atomic<RingCursor> head_{RingCursor{}};
    uint32_t producer_state_ = 0;  // when the delivery lock was acquired
};

}  // namespace pinbell::link
