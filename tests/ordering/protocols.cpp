// The ring, the sleep/wake handshake and key revocation, under a weak memory model. Each test also
// weakens the orderings that its protocol needs, one function at a time, and must then fail.
#include <poll.h>

#include <cstdio>

#include "harness/peer.h"
#include "harness/seeded_random.h"
#include "link/peer.hpp"
#include "link/shared_segment.hpp"
#include "os/events.hpp"

using namespace pinbell;
using namespace pinbell::link;
using explorer::read_plain;
using explorer::write_plain;

namespace {

enum Plain { payload, response, buffer };

}  // namespace

// Replaces the only out-of-line copy, so that the explorer observes its store.
void link::copy_streaming(std::byte*, const std::byte*, size_t) {
    write_plain(buffer, 1);
}

namespace {

template <class Protocol>
void check_protocol(std::initializer_list<const char*> essential_functions) {
    const auto create = []() -> explorer::Scenario* { return new Protocol; };
    const auto max_preemptions = static_cast<unsigned>(harness::get_round_count(3));
    const explorer::ExplorationResult result =
        explorer::explore({create, max_preemptions, nullptr});
    CHECK(result.is_sound);
    std::printf("      %lu executions\n", result.execution_count);
    std::fflush(stdout);
    for (const char* function : essential_functions) {
        // A failed exploration does not unwind its threads, so run it in a child process.
        harness::Peer([&](harness::PeerSocket&) {
            const harness::ScopedTrace trace("without the orderings of %s()", function);
            CHECK(!explorer::explore({create, max_preemptions, function}).is_sound);
        }).join();
    }
}

struct Bytes {
    void copy_to(std::byte*, size_t) const { write_plain(payload, value); }
    int value;
};

struct Ring : explorer::Scenario {
    os::Mapping memory{os::create_memory_file("ring", sizeof(RingLayout)), sizeof(RingLayout),
                       os::Protection::read_write};
    Producer producer{*memory.as<RingLayout>()};
    Consumer consumer{*memory.as<RingLayout>()};
    bool is_correct = true;

    bool is_invariant_satisfied() override { return is_correct; }
};

// A payload and its response pass through the ring, and the payload's buffer is then reused.
struct RoundTrip : Ring {
    void run_first_thread() override {
        producer.push_message({.opcode = RingOpcode::read, .length = 8}, Bytes{1});
        producer.reap_acks();
        if (!producer.is_acknowledged(1)) return;
        is_correct &= read_plain(response) == 1;
        producer.push_message({.opcode = RingOpcode::read, .length = 8}, Bytes{2});
    }

    void run_second_thread() override {
        for (int consumed_count = 0, attempt = 0; attempt < 3; ++attempt) {
            consumer.consume_message([&](const RingHeader&, std::byte*) {
                is_correct &= read_plain(payload) == ++consumed_count;
                write_plain(response, consumed_count);
                return NakCode::none;
            });
        }
    }
};

// A SEND is queued, and its sender then accesses the same bytes directly.
struct SenderDelivery : Ring {
    void run_first_thread() override {
        producer.push_message({.opcode = RingOpcode::send, .length = 8}, Bytes{1});
        const auto deliver = [](const RingHeader&, const std::byte*) {
            write_plain(buffer, 1);
            return true;
        };
        producer.reap_acks();
        const auto preempt = [](const os::CopyCheckpoint&) { return std::nullopt; };
        if (producer.has_queued_payloads())
            result = producer.deliver_queued_payloads(deliver, preempt);
        has_written = result.is_complete;
        if (has_written) write_plain(response, read_plain(buffer));
    }

    void run_second_thread() override {
        is_blocked = !consumer.try_lock_delivery();
        if (is_blocked) return;
        consumer.consume_message([&](const RingHeader& header, std::byte*) {
            if ((header.flags & RingHeader::delivered) == 0)
                write_plain(buffer, read_plain(payload));
            is_correct &= read_plain(buffer) == 1;
            return NakCode::none;
        });
        consumer.unlock_delivery();
    }

    bool is_invariant_satisfied() override {
        return is_correct && (!has_written || read_plain(response) == 1) &&
               (!is_blocked || result.needs_doorbell);
    }

    Producer::DeliveryResult result{.is_complete = true};
    bool has_written = false;
    bool is_blocked = false;
};

// The first thread is the requester, and the second is the responder.
struct Link : explorer::Scenario {
    Link() {
        reinterpret_cast<std::atomic<uint32_t>&>(segment.get_layout().liveness).store(1);
        segment.get_key_entry(key).region = {.access = IBV_ACCESS_REMOTE_WRITE, .length = 8};
        segment.publish_key(key);
    }

    static std::vector<os::Descriptor> make_descriptor_list(const SharedSegment& segment) {
        std::vector<os::Descriptor> descriptors;
        descriptors.push_back(segment.get_file().duplicate());
        return descriptors;
    }

    // The validation that the requester does before each request.
    bool resolve_remote_range(RemoteRange& target) {
        target = {
            .connection = 1, .key = key, .observed_epoch = tx_channel.load_revocation_epoch()};
        return check_remote_access(tx_channel.get_segment(),
                                   {0, key, IBV_ACCESS_REMOTE_WRITE, 0, 8},
                                   target.region) == AccessError::none;
    }

    void post_send(AckMode ack_mode, uint32_t observed_epoch = 0) {
        tx_channel.enqueue_message({.opcode = RingOpcode::send, .flags = RingHeader::last_fragment},
                                   ContiguousPayload{}, ack_mode, observed_epoch,
                                   [&](SequenceNumber) {
                                       has_pending_ack = true;
                                       return ResponseTarget{};
                                   });
        ++sent_count;
    }

    void drain_ring() {
        if (!peer.has_message()) return;
        peer.drain_ring(
            [&](const RingHeader&, std::byte*) { return ++delivered_count, NakCode::none; },
            [] { return false; });
    }

    [[nodiscard]] bool is_doorbell_signaled() const {
        pollfd doorbell{peer.get_doorbell().get_descriptor().get(), POLLIN};
        return poll(&doorbell, 1, 0) == 1;
    }

    os::Settings settings{.copied_path = false};
    SharedSegment segment;
    uint32_t key = segment.allocate_key();
    std::vector<os::Descriptor> hello_descriptors = make_descriptor_list(segment);
    Peer peer{1, 1, nullptr, hello_descriptors};
    TxChannel tx_channel{
        {.descriptors = hello_descriptors, .doorbell_id = eventfd_doorbell_id}, settings, [] {}};
    int sent_count = 0;
    int delivered_count = 0;
    bool has_pending_ack = false;
};

// The progress thread goes to sleep while a message arrives.
struct Sleeping : Link {
    Sleeping() {
        post_send(AckMode::immediate);
        uint64_t wakeup_count = 0;
        CHECK_OK(
            read(peer.get_doorbell().get_descriptor().get(), &wakeup_count, sizeof wakeup_count));
    }

    void run_first_thread() override { post_send(AckMode::immediate); }

    void run_second_thread() override {
        drain_ring();
        peer.get_doorbell().announce_sleep();
        drain_ring();
    }

    bool is_invariant_satisfied() override {
        return delivered_count == sent_count || is_doorbell_signaled();
    }
};

// The doorbell is armed while a SEND arrives.
struct Arming : Link {
    void run_first_thread() override { post_send(AckMode::on_revocation); }

    void run_second_thread() override {
        peer.get_doorbell().update_armed_count(true);
        drain_ring();
    }

    bool is_invariant_satisfied() override {
        return delivered_count == sent_count || is_doorbell_signaled();
    }
};

// A CQ is armed while a SEND arrives, and disarmed if its owner finds the message itself.
struct ArmingChannel : Link {
    ArmingChannel() {
        segment.get_endpoint_entry(0).arm_word_index = 1;
        tx_channel.get_remote_channels().add_channel(1, channel.duplicate(), nullptr);
    }

    void run_first_thread() override { post_send(AckMode::on_revocation); }

    void run_second_thread() override {
        peer.get_arm_word(1).arm(1, ArmState::armed);
        ArmWord::fence_after_arming();
        drain_ring();
        if (delivered_count != 0) was_claimed = peer.get_arm_word(1).disarm().is_claimed();
    }

    // No wake-up is lost, and the owner knows of every signal.
    bool is_invariant_satisfied() override {
        const bool is_signaled = os::try_read_eventfd(channel) != 0;
        return delivered_count == 0 ? is_signaled : is_signaled == was_claimed;
    }

    os::Descriptor channel = os::create_eventfd(0);
    bool was_claimed = false;
};

// An owner that finds no hazard reuses the memory.
struct RevocationDuringCopy : Link {
    void run_first_thread() override {
        if (RemoteRange target; resolve_remote_range(target))
            tx_channel.get_remote_memory().copy_chunk({Path::mapped, false, 8, nullptr, true},
                                                      target, {}, CopyDirection::to_peer, nullptr);
    }

    void run_second_thread() override {
        segment.revoke_remote_key(key);
        if (!peer.holds_hazard(HazardFilter::match_key(key))) write_plain(buffer, 2);
    }
};

// A queued SEND is either delivered by the revocation, or waits for its ACK or NAK.
struct RevocationDuringSend : Link {
    void run_first_thread() override {
        if (RemoteRange target; resolve_remote_range(target))
            post_send(AckMode::on_revocation, target.observed_epoch);
    }

    void run_second_thread() override {
        segment.revoke_remote_key(key);
        drain_ring();
    }

    bool is_invariant_satisfied() override {
        return delivered_count == sent_count || has_pending_ack;
    }
};

TEST(ring, orders_payloads_responses_and_buffer_reuse) {
    check_protocol<RoundTrip>(
        {"push_message", "is_published", "consume_message", "load_consumer_cursor"});
}

TEST(ring, send_is_delivered_once_by_either_side) {
    check_protocol<SenderDelivery>({"try_lock_for_consumer", "unlock_for_consumer",
                                    "is_consumer_active", "unlock_for_producer"});
}

TEST(handshake, loses_no_wakeup_when_progress_thread_sleeps) {
    check_protocol<Sleeping>({"announce_sleep", "fence_before_ring"});
}

TEST(handshake, loses_no_wakeup_when_cq_is_armed) {
    check_protocol<ArmingChannel>({"fence_after_arming", "fence_before_ring"});
}

TEST(handshake, loses_no_wakeup_when_doorbell_is_armed) {
    check_protocol<Arming>({"update_armed_count", "fence_before_ring"});
}

TEST(revocation, prevents_or_waits_for_every_copy) {
    check_protocol<RevocationDuringCopy>(
        {"advance_revocation_epoch", "try_acquire_slot", "release_slot"});
}

TEST(revocation, delivers_every_send_that_requests_no_ack) {
    check_protocol<RevocationDuringSend>({"advance_revocation_epoch", "fence_before_ring"});
}

}  // namespace

int main(int argc, char** argv) {
    harness::Option bound = harness::make_rounds_option();
    bound.help = "maximum number of preemptions in an execution (default: 3)";
    return harness::run_tests(argc, argv, {bound}, harness::apply_random_options);
}
