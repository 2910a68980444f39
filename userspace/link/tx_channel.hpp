// The send side of a link: the peer's shared segment, ring and doorbell, and access to its memory.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <span>

#include "link/doorbell.hpp"
#include "link/producer.hpp"
#include "link/remote_channels.hpp"
#include "link/revocable_mapping.hpp"
#include "os/deadline.hpp"

namespace pinbell::link {

/// When the sender needs the ACK or NAK of a message.
enum class AckMode {
    none,
    on_revocation,  // only if the peer's revocation epoch differs from `observed_epoch`
    on_poll,        // when the peer next polls
    on_delivery,    // likewise, for a queued request, whose sender ensures its delivery
    immediate,      // now, waking the peer's progress thread if necessary
};

class TxChannel {
public:
    /// The contents of the peer's hello.
    struct PeerResources {
        std::span<os::Descriptor> descriptors;  // its segment, our outbound ring, its doorbell
        uint32_t doorbell_id;
        uint32_t link_id;
        os::RemoteProcess process;
        bool is_self;
    };

    TxChannel(const PeerResources& resources, const os::Settings& settings,
              std::function<void()> poll_control_sockets);

    const SegmentLayout& get_segment() const { return *segment_.as<const SegmentLayout>(); }
    /// Two live processes that lose their link create another, with a new id. Earlier connections
    /// do not carry over.
    uint32_t get_link_id() const { return link_id_; }
    /// Reads the peer's liveness futex, which the kernel marks on peer exit.
    bool is_alive() const { return get_segment().liveness.is_owner_alive(); }
    bool is_corrupt() const { return producer_.is_corrupt(); }
    // Pairs with the release in SharedSegment::advance_revocation_epoch().
    uint32_t load_revocation_epoch() const {
        return get_segment().revocation_epoch.load(std::memory_order_acquire);
    }
    RemoteMemory& get_remote_memory() { return remote_memory_; }
    RevocableMappingSet& get_revocable_mappings() { return revocable_mappings_; }
    RemoteChannels& get_remote_channels() { return remote_channels_; }
    const RemoteDoorbell& get_doorbell() const { return doorbell_; }

    /// Returns false if the ring is full. If the message needs an ACK, calls
    /// `make_response_target(sequence)`. `observed_epoch` is the result of load_revocation_epoch()
    /// before the sender validated the request.
    template <class Payload, class MakeResponseTarget>
    bool enqueue_message(const RingHeader& header, const Payload& payload, AckMode ack_mode,
                         uint32_t observed_epoch, MakeResponseTarget&& make_response_target) {
        {
            const std::lock_guard guard(lock_);
            ack_mode >= AckMode::on_poll ? producer_.request_progress()
                                         : producer_.clear_progress_request();
            if (!producer_.push_message(header, payload)) return false;
            if (ack_mode != AckMode::on_delivery || is_last_fragment(header))
                RemoteDoorbell::fence_before_ring();
            // The peer's revocation may have drained the ring before this message was published, so
            // only its ACK or NAK gives the result.
            if (ack_mode == AckMode::on_revocation && load_revocation_epoch() != observed_epoch)
                [[unlikely]]
                ack_mode = AckMode::immediate;
            if (ack_mode >= AckMode::on_poll)
                producer_.add_pending_ack(producer_.get_last_sequence(),
                                          make_response_target(producer_.get_last_sequence()));
            producer_.prefetch_slot();
        }
        if (ack_mode == AckMode::immediate || header.opcode == RingOpcode::report_error) {
            doorbell_.ring_doorbell(WakeMode::always);
        } else if (ack_mode != AckMode::on_delivery || is_last_fragment(header)) {
            notify_receiver(header.connection, header.opcode, header.flags);
        }
        return true;
    }

    struct Burst {
        uint32_t count = 0;
        SequenceNumber first_pending_ack = 0;  // 0 if no ACK is needed; the rest are consecutive
    };

    /// Like enqueue_message() with AckMode::on_revocation, but with one barrier for all messages,
    /// so that their cache misses overlap. `next(header, payload)` fills in a message with an
    /// inline payload, or returns false.
    template <class Next>
    Burst enqueue_burst(uint32_t observed_epoch, NakRecord& nak_record, Next&& next) {
        Burst burst;
        RingHeader header;
        uint8_t all_flags = 0;
        {
            const std::lock_guard guard(lock_);
            if (!producer_.has_free_slots(max_burst_length)) producer_.reap_acks();
            if (!producer_.has_free_slots(max_burst_length)) return burst;
            producer_.clear_progress_request();
            for (ContiguousPayload payload{};
                 burst.count < max_burst_length && next(header, payload); ++burst.count) {
                producer_.push_message(header, payload);
                all_flags |= header.flags;
            }
            if (burst.count == 0) return burst;
            RemoteDoorbell::fence_before_ring();
            if (load_revocation_epoch() != observed_epoch) [[unlikely]] {
                burst.first_pending_ack = producer_.get_last_sequence() - burst.count + 1;
                for (uint32_t i = 0; i < burst.count; ++i)
                    producer_.add_pending_ack(burst.first_pending_ack + i, {&nak_record});
            }
        }
        burst.first_pending_ack != 0 ? doorbell_.ring_doorbell(WakeMode::always)
                                     : notify_receiver(header.connection, header.opcode, all_flags);
        return burst;
    }

    template <class Payload>
    bool enqueue_unacknowledged(const RingHeader& header, const Payload& payload) {
        return enqueue_message(header, payload, AckMode::none, 0,
                               [](SequenceNumber) { return ResponseTarget{}; });
    }

    void handle_remove_export(uint32_t export_id);
    /// Between two connections the peer removes its exports and adds them again under the same ids,
    /// so an older CachedMapping would map scratch pages. Returns false until every remove_export
    /// has been read.
    bool reset_mapping_cache();
    /// Makes the queued SENDs and requests take effect, so that a later direct access is
    /// ordered after them. Returns false if the peer must make progress first.
    bool flush_queued_payloads() {
        return !producer_.has_queued_payloads() || deliver_queued_payloads();
    }

    SequenceNumber get_last_sequence() const { return producer_.get_last_sequence(); }
    bool is_acknowledged(SequenceNumber sequence) const {
        return producer_.is_acknowledged(sequence);
    }
    bool is_delivered(SequenceNumber sequence) const { return producer_.is_delivered(sequence); }
    SequenceNumber get_acked_sequence() const { return producer_.get_acked_sequence(); }
    bool is_consumer_delivering() const { return producer_.is_consumer_delivering(); }
    /// Whether the peer executes queued requests, and this process can preempt it if it stops.
    bool can_queue_requests() const { return can_queue_requests_; }
    /// See Producer::has_unreserved_capacity().
    bool has_unreserved_capacity(uint32_t length, uint32_t reserved_bytes) {
        const std::lock_guard guard(lock_);
        return producer_.has_unreserved_capacity(length, reserved_bytes) ||
               (producer_.reap_acks() && producer_.has_unreserved_capacity(length, reserved_bytes));
    }
    /// Also waits for a response that another thread is copying.
    void reap_acks();
    /// Whether a message with an inline payload fits.
    bool has_free_slot();
    /// Returns the number of messages that the peer has not consumed.
    uint32_t count_unacknowledged();
    void cancel_pending_acks(const NakRecord& nak_record);
    /// Wakes the peer's progress thread to drain the ring.
    void request_peer_progress();

private:
    static constexpr uint32_t max_burst_length = 64;

    static bool is_last_fragment(const RingHeader& header) {
        return (header.flags & RingHeader::last_fragment) != 0;
    }

    /// Call after RemoteDoorbell::fence_before_ring().
    void notify_receiver(uint32_t connection, RingOpcode opcode, uint8_t flags) {
        const EndpointEntry& entry = get_segment().get_endpoint_entry(connection);
        const uint32_t index = entry.arm_word_index.load(std::memory_order_relaxed);
        ArmWord& word = ring_.as<RingLayout>()->arm_words[index % arm_word_count];
        if (index != 0 && word.load().bits != 0) [[unlikely]]
            notify_armed_receiver(word, entry, opcode, flags);
        doorbell_.ring_doorbell(WakeMode::if_armed);
    }

    [[gnu::noinline]] void notify_armed_receiver(ArmWord& word, const EndpointEntry& entry,
                                                 RingOpcode opcode, uint8_t flags);
    [[gnu::noinline]] bool deliver_queued_payloads();
    bool has_consumer_stalled();
    bool deliver_payload(const RingHeader& header, std::byte* local);

    os::Mapping segment_;
    os::Mapping ring_;
    const uint32_t link_id_;
    RemoteDoorbell doorbell_;
    RemoteMemory remote_memory_;
    std::atomic<uint32_t> removed_export_count_{0};
    RevocableMappingSet revocable_mappings_;
    RemoteChannels remote_channels_;
    const pid_t pid_;
    const bool can_queue_requests_;
    os::BiasedLock lock_;  // guards the members below
    LockAccessor accessor_{lock_};
    Producer producer_;
    CachedMapping cached_mapping_;
    // The consumer has held the delivery lock at this ACK since this time.
    std::optional<std::pair<SequenceNumber, os::Clock::time_point>> consumer_stall_;
};

}  // namespace pinbell::link
