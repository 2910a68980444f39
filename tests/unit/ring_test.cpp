#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <random>
#include <vector>

#include "link/consumer.hpp"
#include "link/producer.hpp"

using namespace pinbell::link;

namespace {

using Bytes = std::vector<std::byte>;

class Ring : public testing::Test {
protected:
    bool push_message(const Bytes& bytes, RingOpcode operation = RingOpcode::send) {
        return producer.push_message(
            {.opcode = operation, .length = static_cast<uint16_t>(bytes.size())},
            ContiguousPayload{bytes.data()});
    }

    std::optional<Bytes> consume_message(NakCode nak_code = NakCode::none) {
        std::optional<Bytes> bytes;
        consumer.consume_message([&](const RingHeader& header, std::byte* payload) {
            bytes.emplace(payload, payload + header.length);
            last_flags = header.flags;
            return nak_code;
        });
        return bytes;
    }

    /// Posts a READ of 100 bytes, and has the consumer respond to it.
    SequenceNumber execute_read(Bytes& destination) {
        destination.resize(100);
        EXPECT_TRUE(producer.push_message({.opcode = RingOpcode::read, .length = 100},
                                          ContiguousPayload{}));
        const SequenceNumber sequence = producer.get_last_sequence();
        producer.add_pending_ack(sequence, {&nak_record, destination, &entry, 7});
        consumer.consume_message([](const RingHeader& header, std::byte* response) {
            std::fill_n(response, header.length, std::byte{9});
            return NakCode::none;
        });
        return sequence;
    }

    /// `progress` is that of a stopped consumer; without it, a consumer that holds the lock runs.
    bool deliver_payloads(Producer::Deliver deliver, std::optional<uint64_t> progress = {}) {
        return producer.deliver_queued_payloads(deliver, [&](const auto&) { return progress; })
            .is_complete;
    }

    void corrupt_ring(std::mt19937& random) {
        auto* bytes = reinterpret_cast<uint8_t*>(layout.get());
        std::generate_n(bytes, offsetof(RingLayout, payload_area), [&] { return random(); });
    }

    std::unique_ptr<RingLayout> layout = std::make_unique<RingLayout>();
    Producer producer{*layout};
    Consumer consumer{*layout};
    NakRecord nak_record;
    KeyEntry entry{.dereg_count = 7, .region = {.access = access_direct}};
    uint8_t last_flags = 0;
};

}  // namespace

TEST_F(Ring, PreservesOrderAndContentsAcrossWraparound) {
    std::mt19937 random(2);
    std::deque<Bytes> in_flight;
    for (int step = 0; step < 200'000; ++step) {
        const size_t length = random() % (step % 100 == 0 ? max_payload_bytes : 100);
        const Bytes bytes(length, static_cast<std::byte>(step));
        while (!push_message(bytes)) {
            ASSERT_FALSE(in_flight.empty());
            ASSERT_TRUE(consume_message() == in_flight.front());
            in_flight.pop_front();
        }
        in_flight.push_back(bytes);
    }
    for (const Bytes& bytes : in_flight) ASSERT_TRUE(consume_message() == bytes);
    EXPECT_FALSE(consumer.has_message());
}

TEST_F(Ring, HoldsAsManyMessagesAsItHasSlots) {
    for (uint32_t i = 0; i < slot_count; ++i) ASSERT_TRUE(push_message(Bytes(8)));
    EXPECT_FALSE(push_message(Bytes(8)));
    consume_message();
    EXPECT_TRUE(push_message(Bytes(8)));
}

TEST_F(Ring, CopiesResponseWhenAckIsReaped) {
    Bytes destination;
    const SequenceNumber sequence = execute_read(destination);
    EXPECT_FALSE(producer.is_acknowledged(sequence));
    producer.reap_acks();
    EXPECT_TRUE(producer.is_acknowledged(sequence));
    EXPECT_TRUE(destination == Bytes(100, std::byte{9}));
}

TEST_F(Ring, DiscardsResponseOfCancelledAck) {
    Bytes destination;
    execute_read(destination);
    producer.cancel_pending_acks(nak_record);
    producer.reap_acks();
    EXPECT_TRUE(destination == Bytes(100));
}

TEST_F(Ring, DiscardsResponseForDeregisteredRegion) {
    Bytes destination;
    const SequenceNumber sequence = execute_read(destination);
    ++entry.dereg_count;
    producer.reap_acks();
    EXPECT_TRUE(destination == Bytes(100));
    EXPECT_EQ(nak_record.sequence, sequence);
    EXPECT_EQ(nak_record.nak_code, NakCode::local_protection);
}

TEST_F(Ring, RecordsFirstNakAndClampsUnknownCode) {
    for (const int nak_code : {0, 200, 1}) {
        ASSERT_TRUE(push_message(Bytes(8), RingOpcode::write));
        producer.add_pending_ack(producer.get_last_sequence(), {&nak_record});
        consume_message(static_cast<NakCode>(nak_code));
    }
    producer.reap_acks();
    EXPECT_EQ(nak_record.sequence, 2U);
    EXPECT_EQ(nak_record.nak_code, NakCode::malformed);
}

TEST_F(Ring, SenderDeliversEachPayloadOnceAndFlagsIt) {
    std::vector<size_t> delivered;
    const auto deliver = [&](const RingHeader& header, const std::byte*) {
        delivered.push_back(header.length);
        return true;
    };
    for (const size_t length : {10, 200, 300}) push_message(Bytes(length));
    consume_message();
    EXPECT_TRUE(deliver_payloads(deliver));
    EXPECT_FALSE(producer.has_queued_payloads());
    push_message(Bytes(40));
    EXPECT_TRUE(deliver_payloads(deliver));
    EXPECT_EQ(delivered, (std::vector<size_t>{200, 300, 40}));
    consume_message();
    EXPECT_EQ(last_flags, RingHeader::delivered);
}

TEST_F(Ring, SenderDeliveryStopsAtAssistedWriteOrHeldLock) {
    const auto deliver = [](const RingHeader&, const std::byte*) { return true; };
    push_message(Bytes(8), RingOpcode::write);
    push_message(Bytes(8));
    EXPECT_FALSE(deliver_payloads(deliver));
    ASSERT_TRUE(consumer.try_lock_delivery());
    consume_message();
    EXPECT_FALSE(deliver_payloads(deliver));
    consumer.unlock_delivery();
    EXPECT_TRUE(deliver_payloads(deliver));
}

TEST_F(Ring, SenderDeliversQueuedWriteBehindAssistedMessage) {
    push_message(Bytes(16), RingOpcode::fetch_add);
    push_message(Bytes(8), RingOpcode::queued_write);
    EXPECT_TRUE(deliver_payloads([](const RingHeader&, std::byte*) { return true; }));
    EXPECT_TRUE(producer.is_delivered(2));
    EXPECT_FALSE(producer.is_acknowledged(1));
}

TEST_F(Ring, SenderResumesQueuedWriteAtStoppedConsumersCheckpoint) {
    std::vector<std::pair<uint64_t, size_t>> delivered;
    const auto deliver = [&](const RingHeader& header, std::byte*) {
        delivered.emplace_back(uint64_t{header.address}, size_t{header.length});
        return true;
    };
    for (int i = 0; i < 2; ++i) push_message(Bytes(200), RingOpcode::queued_write);
    ASSERT_TRUE(consumer.try_lock_delivery());
    EXPECT_TRUE(deliver_payloads(deliver, DeliveryLock::encode_progress(0, 128)));
    EXPECT_EQ(delivered, (decltype(delivered){{128, 72}, {0, 200}}));
    EXPECT_FALSE(consumer.holds_delivery_lock());
}

TEST_F(Ring, SenderLeavesSendToStoppedConsumerThatMayBeCopyingIt) {
    push_message(Bytes(8));
    ASSERT_TRUE(consumer.try_lock_delivery());
    EXPECT_FALSE(deliver_payloads([](const RingHeader&, std::byte*) { return true; }, 0));
}

TEST_F(Ring, PayloadsStayInBoundsWhenRingIsCorrupt) {
    std::mt19937 random(3);
    const auto* start = reinterpret_cast<const std::byte*>(layout.get());
    uint32_t handled = 0;
    for (int round = 0; round < 20; ++round) {
        corrupt_ring(random);
        for (int i = 0; i < 500; ++i) {
            layout->slots[handled % slot_count].sequence = handled + 1;
            ASSERT_TRUE(
                consumer.consume_message([&](const RingHeader& header, const std::byte* payload) {
                    EXPECT_TRUE(payload >= start &&
                                payload + header.length <= start + sizeof(RingLayout));
                    ++handled;
                    return NakCode::none;
                }));
        }
    }
}

TEST_F(Ring, IgnoresConsumerCursorBeyondTail) {
    push_message(Bytes(8));
    layout->consumed = RingCursor{2, 0};
    EXPECT_FALSE(producer.reap_acks());
    layout->consumed = RingCursor{1, 64};
    EXPECT_FALSE(producer.reap_acks());
    EXPECT_FALSE(producer.is_acknowledged(1));
}
