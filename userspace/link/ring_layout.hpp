// The layout of the ring from one process to another, which all QPs between them share. A message
// never waits in the ring for a receive WQE, so there is no head-of-line blocking between QPs.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "link/arm_word.hpp"
#include "link/delivery_lock.hpp"
#include "os/mapping.hpp"

namespace pinbell::link {

enum class RingOpcode : uint8_t {
    send,  // to a buffer of a receive WQE that the sender has read
    write,
    read,
    fetch_add,
    compare_swap,
    report_error,
    srq_reserve,         // reserves an SRQ WQE for this connection
    srq_cancel_reserve,  // returns that WQE to the SRQ
    queued_write,        // as write, but the sender can execute it instead; see delivery_lock.hpp
    queued_read,         // likewise
    srq_send,            // the receiver selects the WQE and scatters
    datagram,            // as srq_send; `key` is the Q_Key, and `address` a DatagramSource
};

inline bool is_queued_request(RingOpcode opcode) {
    return opcode == RingOpcode::queued_write || opcode == RingOpcode::queued_read;
}

inline bool is_write(RingOpcode opcode) {
    return opcode == RingOpcode::write || opcode == RingOpcode::queued_write;
}

/// The source of a UD datagram.
struct DatagramSource {
    uint32_t qp_number;
    uint32_t service_level;
};

/// Why a request failed. The responder returns it in RingSlot::nak_code; `none` is an ACK.
enum class NakCode : uint8_t {
    none,
    connection_closed,
    remote_access,
    misaligned,
    receive_too_short,
    receive_protection,
    local_protection,
    rnr,          // RNR NAK: this message and all later ones must be retransmitted
    malformed,    // also represents any larger value
    interrupted,  // never in a slot: the producer requested the delivery lock during the copy
};

/// A payload has one destination, `address` in the region of `key`; the sender does the scattering.
/// Packed, so that it shares half a cache line with the slot's other fields.
struct [[gnu::packed, gnu::aligned(4)]] RingHeader {
    enum Flag : uint8_t {
        last_fragment = 1,  // consumes the receive WQE
        with_immediate = 2,
        solicited = 4,
        delivered = 8,         // the sender has copied the payload to its destination
        with_invalidate = 16,  // `immediate_data` is the rkey of the window to invalidate
        rnr_retry = 32,        // the sender has received the RNR NAK
        with_grh = 64,         // the datagram's payload begins with an ibv_grh
        rewound = 128,         // the payload area was empty, and the payload is at its start
    };

    RingOpcode opcode;
    uint8_t flags;
    uint16_t length;  // of the payload, or of the space for a response
    uint32_t connection;
    uint32_t key;
    uint32_t immediate_data;
    uint32_t total_length;  // of the whole request; for report_error, the NakCode
    uint64_t address;
};

/// Copies a header exactly once, since the peer can rewrite the slot at any time.
inline RingHeader load_header(const RingHeader& shared) {
    const RingHeader copy = shared;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return copy;
}

/// Copies field by field: a wide load of recent narrow stores would stall store forwarding.
inline void store_header(RingHeader& shared, const RingHeader& header) {
    shared.opcode = header.opcode;
    shared.flags = header.flags;
    shared.length = header.length;
    shared.connection = header.connection;
    shared.key = header.key;
    shared.immediate_data = header.immediate_data;
    shared.total_length = header.total_length;
    shared.address = header.address;
}

/// The payload of an atomic. The response returns the old value in `compare_add`.
struct AtomicOperands {
    uint64_t compare_add;  // the addend, or the value to compare with
    uint64_t swap;
};

constexpr uint32_t slot_count = 512;
constexpr uint32_t inline_payload_bytes = 32;
constexpr uint32_t max_payload_bytes = 32 * 1024;
constexpr uint32_t payload_area_bytes = 512 * 1024;
static_assert(payload_area_bytes > UINT16_MAX, "any RingHeader::length must fit");

struct alignas(64) RingSlot {
    std::atomic<uint16_t> sequence;  // the message's index in the ring, plus one
    NakCode nak_code;                // written by the consumer
    RingHeader header;
    std::array<std::byte, inline_payload_bytes> payload;
};
static_assert(sizeof(RingSlot) == 64);

/// A position in the ring. Both counters wrap.
struct alignas(8) RingCursor {
    uint32_t slots = 0;
    uint32_t bytes = 0;
};

/// A hazard pointer: the connection and the key that a copy is using. See hazard.hpp.
struct alignas(64) HazardSlot {
    std::atomic<uint64_t> hazard;
    std::atomic<uint64_t> evicted_hazard;  // set by the owner when it evicts `hazard`
};

constexpr uint32_t copy_hazard_slot_count = 32;
constexpr uint32_t mapping_hazard_slot_count = 1024;

/// The slots for copies come first, then those for revocable mappings.
struct HazardTable {
    std::atomic<uint32_t> mapping_slot_count;  // high-water mark of the mapping slots in use
    std::array<HazardSlot, copy_hazard_slot_count + mapping_hazard_slot_count> slots;

    std::span<HazardSlot> get_used_slots() {
        return {slots.data(), copy_hazard_slot_count +
                                  std::min(mapping_slot_count.load(), mapping_hazard_slot_count)};
    }
};

struct RingLayout {
    alignas(128) std::atomic<RingCursor> consumed;
    alignas(128) DeliveryLock delivery_lock;
    /// Nonzero while the producer waits for `consumed` to advance.
    alignas(128) std::atomic<uint32_t> progress_requested;
    /// Remove_export messages that the consumer has sent.
    std::atomic<uint32_t> removed_export_count;
    alignas(128) HazardTable hazards;
    alignas(128) std::array<ArmWord, arm_word_count> arm_words;
    alignas(4096) std::array<RingSlot, slot_count> slots;
    std::array<std::byte, payload_area_bytes> payload_area;

    RingSlot& get_slot(RingCursor cursor) { return slots[cursor.slots % slot_count]; }

    /// Advances `cursor` past a message, and returns its payload's address. Both sides compute the
    /// address from the headers alone, so no offset in shared memory is trusted.
    std::byte* advance_cursor(RingCursor& cursor, const RingHeader& header) {
        const uint16_t length = header.length;
        RingSlot& slot = get_slot(cursor);
        ++cursor.slots;
        if (length <= inline_payload_bytes) return slot.payload.data();
        if (cursor.bytes % payload_area_bytes + length > payload_area_bytes ||
            (header.flags & RingHeader::rewound) != 0)
            cursor.bytes = os::round_up(cursor.bytes, payload_area_bytes);
        std::byte* payload = &payload_area[cursor.bytes % payload_area_bytes];
        cursor.bytes += os::round_up(length, 64);
        return payload;
    }
};
static_assert(std::atomic<RingCursor>::is_always_lock_free);

}  // namespace pinbell::link
