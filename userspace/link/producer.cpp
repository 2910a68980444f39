#include "link/producer.hpp"

#include <utility>

namespace pinbell::link {

Producer::Producer(RingLayout& ring) : ring_(ring), pending_acks_(new PendingAck[slot_count]) {}

// While the consumer keeps up, only the start of the payload area is used and becomes resident.
uint8_t Producer::rewind_if_empty(uint32_t length) {
    constexpr uint32_t rewind_interval_bytes = 64 << 10;
    const uint32_t start = tail_.bytes % payload_area_bytes;
    // Reading the consumer's cursor is a cache miss, so do it once for each interval.
    if (start >= rewind_interval_bytes && head_.slots != tail_.slots &&
        start % rewind_interval_bytes < length)
        reap_acks();
    if (start < rewind_interval_bytes || head_.slots != tail_.slots) return 0;
    tail_.bytes = os::round_up(tail_.bytes, payload_area_bytes);
    head_ = delivered_ = tail_;
    return RingHeader::rewound;
}

bool Producer::reclaim_capacity(RingCursor next) {
    reap_acks();
    return has_capacity(next);
}

RingCursor Producer::load_consumer_cursor() {
    // Pairs with the release in Consumer::consume_message().
    const RingCursor consumed = ring_.consumed.load(std::memory_order_acquire);
    if (is_in_flight(consumed)) return consumed;
    // After a rewind, `consumed.bytes` lags until the consumer handles the next message.
    if (consumed.slots != head_.slots) is_corrupt_.store(true, std::memory_order_relaxed);
    return head_;
}

bool Producer::reap_acks() {
    const RingCursor consumed = load_consumer_cursor();
    if (consumed.slots == head_.slots) return false;
    const SequenceNumber last_acked = get_last_sequence() - (tail_.slots - consumed.slots);
    for (; pending_head_ != pending_tail_; ++pending_head_) {
        const PendingAck& pending = pending_acks_[pending_head_ % slot_count];
        if (pending.sequence > last_acked) break;
        if (pending.response.nak_record) complete_ack(pending);
    }
    if (pending_head_ == pending_tail_) pending_head_ = pending_tail_ = 0;
    head_ = consumed;
    if (!is_in_flight(delivered_)) delivered_ = head_;
    // Publishes responses and NAK records; pairs with the acquire in is_acknowledged().
    acked_sequence_.store(last_acked, std::memory_order_release);
    return true;
}

// Copies the response of an acknowledged READ or atomic, or records the QP's first NAK.
void Producer::complete_ack(const PendingAck& pending) {
    const ResponseTarget& response = pending.response;
    if (response.nak_record->sequence.load(std::memory_order_relaxed) != 0) return;
    NakCode nak_code = ring_.slots[(pending.sequence - 1) % slot_count].nak_code;
    if (nak_code == NakCode::none && !response.destination.empty()) {
        if (const LocalAccess destination = response.begin_access()) {
            std::memcpy(destination.data(), pending.payload, response.destination.size());
        } else {
            nak_code = NakCode::local_protection;
        }
    }
    if (nak_code == NakCode::none ||
        (!response.nak_record->is_reliable && nak_code != NakCode::rnr))
        return;
    response.nak_record->nak_code = nak_code > NakCode::malformed ? NakCode::malformed : nak_code;
    // Publishes the NAK code; pairs with the acquire in Requester::poll_ack().
    response.nak_record->sequence.store(pending.sequence, std::memory_order_release);
}

void Producer::cancel_pending_acks(const NakRecord& nak_record) {
    for (uint64_t index = pending_head_; index != pending_tail_; ++index) {
        ResponseTarget& response = pending_acks_[index % slot_count].response;
        if (response.nak_record == &nak_record) response.nak_record = nullptr;
    }
}

}  // namespace pinbell::link
