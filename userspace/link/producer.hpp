// The producer side of a single-producer, single-consumer ring, and its ACK and NAK handling.
#pragma once

#include <atomic>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "link/access.hpp"
#include "link/ordered_copy.hpp"
#include "link/ring_layout.hpp"
#include "os/cpu.hpp"

namespace pinbell::link {

/// A message's position in the ring's history, starting at 1. 0 means no message.
using SequenceNumber = uint64_t;

/// The first NAK among one QP's messages that have a pending ACK.
struct NakRecord {
    std::atomic<SequenceNumber> sequence{0};
    NakCode nak_code = NakCode::none;
    bool is_reliable = true;  // if false, only an RNR NAK is recorded
};

/// A payload in one buffer. If `bytes` is null, it only reserves space for a response.
struct ContiguousPayload {
    const std::byte* bytes;

    void copy_to(std::byte* buffer, size_t length) const {
        if (!bytes) return;
        if (length > 32) return static_cast<void>(std::memcpy(buffer, bytes, length));
        if (length >= 16) return copy_ends<16>(buffer, length);
        if (length >= 8) return copy_ends<8>(buffer, length);
        copy_short(buffer, bytes, length % 8);
    }

    template <size_t width>
    void copy_ends(std::byte* buffer, size_t length) const {
        std::memcpy(buffer, bytes, width);
        std::memcpy(buffer + length - width, bytes + length - width, width);
    }
};

/// Where the NAK or the response of a message is stored when it is acknowledged.
struct ResponseTarget {
    NakRecord* nak_record;
    std::span<std::byte> destination;  // receives the start of the payload; may be empty
    /// `destination` is still registered while `entry->dereg_count` equals `dereg_count`.
    const KeyEntry* entry;
    uint32_t dereg_count;

    /// The result converts to false if `destination` is no longer registered or writable.
    LocalAccess begin_access() const {
        if (entry->dereg_count.load(std::memory_order_relaxed) != dereg_count) return {};
        return {entry->region, destination, true};
    }
};

/// Every method requires the caller's lock, except those up to is_corrupt().
class Producer {
public:
    explicit Producer(RingLayout& ring);

    SequenceNumber get_last_sequence() const {
        return last_sequence_.load(std::memory_order_relaxed);
    }

    SequenceNumber count_unacknowledged() const {
        return get_last_sequence() - acked_sequence_.load(std::memory_order_relaxed);
    }

    /// Whether message `sequence` has been consumed, and its response or NAK stored.
    bool is_acknowledged(SequenceNumber sequence) const {
        // Pairs with the release in reap_acks().
        return acked_sequence_.load(std::memory_order_acquire) >= sequence;
    }

    /// Whether the ring may hold a SEND's payload, or a queued request, that has not taken effect.
    bool has_queued_payloads() const {
        // Pairs with the release in deliver_queued_payloads().
        const SequenceNumber last = last_payload_sequence_.load(std::memory_order_acquire);
        return last != 0 && !is_acknowledged(last);
    }

    /// Whether deliver_queued_payloads() has executed the queued request `sequence`, or the
    /// consumer has acknowledged it.
    bool is_delivered(SequenceNumber sequence) const {
        // Pairs with the release in deliver_queued_payloads().
        return is_acknowledged(sequence) ||
               delivered_sequence_.load(std::memory_order_acquire) >= sequence;
    }
    SequenceNumber get_acked_sequence() const {
        return acked_sequence_.load(std::memory_order_relaxed);
    }

    bool is_consumer_delivering() const { return ring_.delivery_lock.is_consumer_active(); }

    /// Whether the consumer has ever published a cursor outside the in-flight range.
    bool is_corrupt() const { return is_corrupt_.load(std::memory_order_relaxed); }

    /// Returns false if the ring is full.
    template <class Payload>
    bool push_message(const RingHeader& header, const Payload& payload) {
        const uint8_t flags =
            header.length > inline_payload_bytes ? rewind_if_empty(header.length) : 0;
        RingCursor next = tail_;
        std::byte* buffer = ring_.advance_cursor(next, header);
        if (!has_capacity(next) && !reclaim_capacity(next)) return false;
        payload.copy_to(buffer, header.length);
        // The consumer spins on this cache line, so keep the stores to it adjacent.
        RingSlot& slot = ring_.get_slot(tail_);
        slot.nak_code = NakCode::none;
        store_header(slot.header, header);
        slot.header.flags = header.flags | flags;
        // Publishes the slot; pairs with the acquire in Consumer::is_published().
        slot.sequence.store(static_cast<uint16_t>(next.slots), std::memory_order_release);

        tail_ = next;
        last_payload_buffer_ = buffer;
        last_sequence_.store(get_last_sequence() + 1, std::memory_order_relaxed);
        if ((header.opcode == RingOpcode::send || is_queued_request(header.opcode)) &&
            header.length != 0) {
            last_payload_sequence_.store(get_last_sequence(), std::memory_order_relaxed);
        }
        return true;
    }

    /// Whether `count` messages with inline payloads fit without a call to reap_acks().
    bool has_free_slots(uint32_t count) const {
        return has_capacity({tail_.slots + count, tail_.bytes});
    }
    /// Whether a queued request of `length` bytes leaves half of the slots, and `reserved_bytes` of
    /// the payload area, to the messages that have no other path.
    bool has_unreserved_capacity(uint32_t length, uint32_t reserved_bytes) const {
        return has_capacity({tail_.slots + slot_count / 2, tail_.bytes + length + reserved_bytes});
    }

    /// The consumer read this slot in the previous pass. Acquiring its cache line early shortens a
    /// later barrier.
    void prefetch_slot() { os::prefetch_for_write(&ring_.get_slot({tail_.slots + 8})); }

    /// Tracks the ACK of message `sequence`; call in ascending order, before it is reaped. Only the
    /// last message pushed can have a `response.destination`.
    void add_pending_ack(SequenceNumber sequence, const ResponseTarget& response) {
        request_progress();
        // Field by field, as in store_header().
        PendingAck& pending = pending_acks_[pending_tail_++ % slot_count];
        pending.sequence = sequence;
        pending.payload = last_payload_buffer_;
        pending.response.nak_record = response.nak_record;
        pending.response.destination = {response.destination.data(), response.destination.size()};
        pending.response.entry = response.entry;
        pending.response.dereg_count = response.dereg_count;
    }
    bool has_pending_acks() const { return pending_head_ != pending_tail_; }
    /// Processes the ACKs and NAKs of consumed messages. Returns false if there were none.
    [[gnu::noinline]] bool reap_acks();
    /// Discards the pending responses and NAKs that target `nak_record`.
    void cancel_pending_acks(const NakRecord& nak_record);
    /// Asks the consumer to ring this process's doorbell when it consumes a message.
    void request_progress() {
        if (!std::exchange(is_progress_requested_, true))
            ring_.progress_requested.store(1, std::memory_order_relaxed);
    }
    /// Cancels request_progress() if the ring is empty. The condition keeps a run of acknowledged
    /// messages from writing the flag's cache line.
    void clear_progress_request() {
        if (!is_progress_requested_ || head_.slots != tail_.slots) return;
        is_progress_requested_ = false;
        ring_.progress_requested.store(0, std::memory_order_relaxed);
    }

    /// Copies between `local` and the peer's memory that `header` names.
    using Deliver = const std::function<bool(const RingHeader& header, std::byte* local)>&;
    /// Returns the consumer's final progress if it is stopped; see os::read_stopped_progress().
    using Preempt = const std::function<std::optional<uint64_t>(const os::CopyCheckpoint&)>&;

    struct DeliveryResult {
        bool is_complete;
        bool needs_doorbell;  // the consumer found the delivery lock held
    };

    /// Acquires the delivery lock, and executes each queued SEND and queued request on behalf of
    /// the consumer. Incomplete if the consumer holds the lock and `preempt` fails, if `deliver`
    /// fails, or if a SEND follows a message that only the consumer can handle.
    DeliveryResult deliver_queued_payloads(Deliver deliver, Preempt preempt);

private:
    struct PendingAck {
        SequenceNumber sequence;
        const std::byte* payload;
        ResponseTarget response;
    };

    bool has_capacity(RingCursor next) const {
        return next.slots - head_.slots <= slot_count &&
               next.bytes - head_.bytes <= payload_area_bytes;
    }

    bool is_in_flight(RingCursor cursor) const {
        return cursor.slots - head_.slots <= tail_.slots - head_.slots &&
               cursor.bytes - head_.bytes <= tail_.bytes - head_.bytes;
    }

    [[gnu::noinline]] uint8_t rewind_if_empty(uint32_t length);
    [[gnu::noinline]] bool reclaim_capacity(RingCursor next);
    RingCursor load_consumer_cursor();
    void complete_ack(const PendingAck& pending);
    bool deliver_in_order(Deliver deliver, uint64_t progress, bool is_consumer_preempted);
    bool deliver_request(Deliver deliver, RingHeader header, std::byte* payload,
                         uint32_t done_bytes, ResponseTarget* response);
    ResponseTarget* find_response(SequenceNumber sequence);

    RingLayout& ring_;
    RingCursor tail_;
    RingCursor head_;       // the end of the reaped messages
    RingCursor delivered_;  // where deliver_queued_payloads() resumes; never behind head_
    std::byte* last_payload_buffer_ = nullptr;
    std::atomic<SequenceNumber> last_sequence_{0};
    std::atomic<SequenceNumber> acked_sequence_{0};
    std::atomic<SequenceNumber> last_payload_sequence_{0};
    std::atomic<SequenceNumber> delivered_sequence_{0};
    uint32_t lock_attempt_count_ = 0;
    bool is_progress_requested_ = false;
    std::atomic<bool> is_corrupt_{false};

    // A FIFO in sequence order. Its indexes are reset to 0 whenever it becomes empty.
    std::unique_ptr<PendingAck[]> pending_acks_;
    uint64_t pending_head_ = 0;
    uint64_t pending_tail_ = 0;
};

}  // namespace pinbell::link
