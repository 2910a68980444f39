// Delivery by the producer: it executes its own queued messages if the consumer does not.
#include <algorithm>
#include <ranges>

#include "link/producer.hpp"

namespace pinbell::link {

Producer::DeliveryResult Producer::deliver_queued_payloads(Deliver deliver, Preempt preempt) {
    DeliveryLock& lock = ring_.delivery_lock;
    lock.request_lock(++lock_attempt_count_);
    const bool is_consumer_active = lock.is_consumer_active();
    const auto progress =
        is_consumer_active ? preempt(lock.get_checkpoint()) : lock.get_checkpoint().progress;
    const bool is_complete = progress && deliver_in_order(deliver, *progress, is_consumer_active);
    return {is_complete, lock.unlock_for_producer(lock_attempt_count_)};
}

bool Producer::deliver_in_order(Deliver deliver, uint64_t progress, bool is_consumer_preempted) {
    reap_acks();
    RingCursor cursor = delivered_;
    const uint32_t end = has_queued_payloads() ? last_payload_sequence_.load() : cursor.slots;
    bool has_skipped = false;  // a message that only the consumer can handle
    while (cursor.slots != end) {
        if (!has_skipped) delivered_ = cursor;
        const uint32_t slot_index = cursor.slots;
        const SequenceNumber sequence = get_last_sequence() - (tail_.slots - slot_index) + 1;
        RingSlot& slot = ring_.get_slot(cursor);
        const RingHeader header = load_header(slot.header);
        std::byte* const payload = ring_.advance_cursor(cursor, header);
        // An SRQ send orders only its own connection, which waits for its ACK.
        if (header.length == 0 || (header.flags & RingHeader::delivered) != 0 ||
            header.opcode >= RingOpcode::srq_send)
            continue;
        if (is_queued_request(header.opcode)) {
            // A QP queues a request only if the consumer has handled its other messages.
            const auto done_bytes =
                DeliveryLock::decode_progress(progress, slot_index, header.length);
            if (!deliver_request(deliver, header, payload, done_bytes, find_response(sequence)))
                return false;
            // Publishes the copied bytes; pairs with the acquire in is_delivered().
            delivered_sequence_.store(sequence, std::memory_order_release);
        } else if (header.opcode != RingOpcode::send) {
            has_skipped = true;
            continue;
        } else {
            // The consumer's copy of a SEND is not restartable.
            const bool is_being_copied = is_consumer_preempted && slot_index == head_.slots;
            if (has_skipped || is_being_copied || !deliver(header, payload)) return false;
        }
        slot.header.flags |= RingHeader::delivered;
    }
    // Publishes the delivered bytes; pairs with the acquire in has_queued_payloads().
    last_payload_sequence_.store(0, std::memory_order_release);
    return true;
}

/// `response` is null if the QP has cancelled it.
bool Producer::deliver_request(Deliver deliver, RingHeader header, std::byte* payload,
                               uint32_t done_bytes, ResponseTarget* response) {
    if (header.opcode == RingOpcode::queued_write) {
        header.address += done_bytes;
        header.length -= done_bytes;
        if (!deliver(header, payload + done_bytes)) return false;
    } else if (response) {
        if (header.length != response->destination.size()) return false;
        const LocalAccess destination = response->begin_access();
        if (!destination || !deliver(header, destination.data())) return false;
    }
    if (response) response->nak_record = nullptr;
    return true;
}

ResponseTarget* Producer::find_response(SequenceNumber sequence) {
    const auto indexes = std::views::iota(pending_head_, pending_tail_);
    const auto index = std::ranges::lower_bound(indexes, sequence, {}, [&](uint64_t candidate) {
        return pending_acks_[candidate % slot_count].sequence;
    });
    if (index == indexes.end()) return nullptr;
    PendingAck& pending = pending_acks_[*index % slot_count];
    return pending.sequence == sequence && pending.response.nak_record ? &pending.response
                                                                       : nullptr;
}

}  // namespace pinbell::link
