#include "link/tx_channel.hpp"

#include <functional>
#include <utility>

#include "link/access.hpp"
#include "os/cpu.hpp"

namespace pinbell::link {
namespace {

const os::Descriptor& get_peer_descriptor(const TxChannel::PeerResources& resources, size_t index) {
    if (index >= resources.descriptors.size())
        os::throw_error(
            EMFILE,
            "the peer's hello carried {} descriptors; expected more than {}; raise `ulimit -n`",
            resources.descriptors.size(), index);
    return resources.descriptors[index];
}

}  // namespace

TxChannel::TxChannel(const PeerResources& resources, const os::Settings& settings,
                     std::function<void()> poll_control_sockets)
    : segment_(os::map_sealed_file(get_peer_descriptor(resources, 0), sizeof(SegmentLayout),
                                   os::Protection::read)),
      ring_(os::map_sealed_file(get_peer_descriptor(resources, 1), sizeof(RingLayout),
                                os::Protection::read_write)),
      link_id_(resources.link_id),
      doorbell_(resources.doorbell_id, resources.descriptors.subspan(2)),
      remote_memory_({get_segment(), resources.process, resources.is_self},
                     ring_.as<RingLayout>()->hazards, settings, std::move(poll_control_sockets)),
      revocable_mappings_(get_segment(), ring_.as<RingLayout>()->hazards),
      pid_(resources.process.pid),
      can_queue_requests_(settings.assisted_path && settings.copied_path &&
                          get_segment().accepts_queued_requests != 0 &&
                          os::can_inspect_threads(pid_)),
      producer_(*ring_.as<RingLayout>()) {}

void TxChannel::reap_acks() {
    const std::lock_guard guard(lock_);
    producer_.reap_acks();
}

bool TxChannel::has_free_slot() {
    const std::lock_guard guard(lock_);
    return producer_.has_free_slots(1);
}

uint32_t TxChannel::count_unacknowledged() {
    const std::lock_guard guard(lock_);
    producer_.reap_acks();
    return producer_.count_unacknowledged();
}

void TxChannel::cancel_pending_acks(const NakRecord& nak_record) {
    const std::lock_guard guard(lock_);
    producer_.cancel_pending_acks(nak_record);
}

void TxChannel::handle_remove_export(uint32_t export_id) {
    remote_memory_.get_imports().remove_import(export_id);
    ++removed_export_count_;
}

bool TxChannel::reset_mapping_cache() {
    if (removed_export_count_ != ring_.as<RingLayout>()->removed_export_count) return false;
    const std::lock_guard guard(lock_);
    cached_mapping_ = {};
    return true;
}

void TxChannel::request_peer_progress() {
    {
        const std::lock_guard guard(lock_);
        producer_.request_progress();
    }
    RemoteDoorbell::fence_before_ring();
    doorbell_.ring_doorbell(WakeMode::always);
}

void TxChannel::notify_armed_receiver(ArmWord& word, const EndpointEntry& entry, RingOpcode opcode,
                                      uint8_t flags) {
    const ArmWord::Value value = word.load();
    const bool makes_cqe = (flags & RingHeader::last_fragment) != 0;
    if (value.get_state() == ArmState::disarmed || value.is_claimed() ||
        (!makes_cqe && opcode != RingOpcode::srq_reserve))
        return;
    // Only the responder knows whether any other message raises an event.
    const EndpointEntry& rq = get_segment().get_endpoint_entry(entry.endpoint.rq_index);
    const bool raises_event =
        makes_cqe &&
        (value.get_state() == ArmState::armed || (flags & RingHeader::solicited) != 0) &&
        (opcode != RingOpcode::srq_send || rq.receives_posted != rq.receives_consumed);
    if (!raises_event || !remote_channels_.signal_channel(word, value))
        doorbell_.ring_doorbell(WakeMode::always);
}

bool TxChannel::deliver_queued_payloads() {
    constexpr int idle_spins_limit = 32;
    const std::lock_guard guard(lock_);
    // Spin first: a polling peer delivers the payloads more cheaply.
    for (int idle_spins = 0; idle_spins < idle_spins_limit; os::relax_cpu()) {
        idle_spins = producer_.reap_acks() ? 0 : idle_spins + 1;
        if (!producer_.has_queued_payloads()) return true;
    }
    const bool may_preempt = producer_.is_consumer_delivering();
    if (may_preempt && !has_consumer_stalled()) return false;
    const auto result = producer_.deliver_queued_payloads(
        [this](const RingHeader& header, std::byte* local) {
            return deliver_payload(header, local);
        },
        [this, may_preempt](const os::CopyCheckpoint& checkpoint) {
            std::optional<uint64_t> progress;
            if (may_preempt)
                os::catch_to_errno("inspecting a stopped peer",
                                   [&] { progress = os::read_stopped_progress(pid_, checkpoint); });
            return progress;
        });
    RemoteDoorbell::fence_before_ring();
    if (result.needs_doorbell) doorbell_.ring_doorbell(WakeMode::always);
    return result.is_complete;
}

/// True once for each interval in which the consumer holds the delivery lock without progress.
bool TxChannel::has_consumer_stalled() {
    constexpr os::Duration interval = std::chrono::milliseconds(1);
    const auto now = os::Clock::now();
    const SequenceNumber acked_sequence = producer_.get_acked_sequence();
    const bool is_unchanged = consumer_stall_ && consumer_stall_->first == acked_sequence;
    if (is_unchanged && now - consumer_stall_->second < interval) return false;
    consumer_stall_ = {acked_sequence, now};
    return is_unchanged && can_queue_requests_;
}

bool TxChannel::deliver_payload(const RingHeader& header, std::byte* local) {
    RemoteRange target{header.connection, header.key, load_revocation_epoch()};
    const EndpointEntry& entry = get_segment().get_endpoint_entry(header.connection);
    // Pairs with the release in SharedSegment::open_endpoint().
    if (entry.connection.load(std::memory_order_acquire) != header.connection) return false;
    const bool is_read = header.opcode == RingOpcode::queued_read;
    AccessRequest access{entry.endpoint.receive_domain, header.key, access_receive_buffer,
                         header.address, header.length};
    if (is_queued_request(header.opcode)) {
        access.domain = entry.endpoint.domain;
        access.required_flags = is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
        access.connection = header.connection;
        if ((entry.access.load(std::memory_order_relaxed) & access.required_flags) == 0)
            return false;
    }
    const auto direction = is_read ? CopyDirection::from_peer : CopyDirection::to_peer;
    if (check_remote_access(get_segment(), access, target.region) != AccessError::none)
        return false;
    for (size_t done = 0; done < access.length;) {
        target.offset = access.iova - target.region.iova + done;
        const Route route =
            remote_memory_.select_route(target, access.length - done, cached_mapping_);
        if (route.path == Path::assisted ||
            remote_memory_.copy_chunk(route, target, cached_mapping_, direction, local + done) !=
                CopyStatus::done) {
            return false;
        }
        done += route.length;
    }
    return true;
}

}  // namespace pinbell::link
