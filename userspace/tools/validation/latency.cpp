#include "latency.hpp"

namespace pinbell::validation {
namespace {

constexpr size_t send_slot = 0;
constexpr size_t receive_slot = 1;

// Runs the round trips, and returns half their time.
template <class SendPing, class WaitForPing>
Seconds run_ping_pong(Participant& participant, const Trial& trial, const SendPing& send_ping,
                      const WaitForPing& wait_for_ping) {
    participant.wait_at_barrier();
    const Seconds round_trips = measure_time([&] {
        for (uint64_t number = 1; number <= trial.message_count; ++number) {
            if (participant.is_initiator()) send_ping(number);
            wait_for_ping(number);
            if (!participant.is_initiator()) send_ping(number);
        }
    });
    participant.wait_for_sends();
    return round_trips / 2;
}

Seconds ping_pong_cache_line(Participant& participant, const Trial& trial) {
    SharedArea::Counters& counters = participant.get_shared_area().get_counters();
    auto& local_counter = participant.is_initiator() ? counters.produced : counters.consumed;
    auto& peer_counter = participant.is_initiator() ? counters.consumed : counters.produced;
    return run_ping_pong(
        participant, trial,
        [&](uint64_t number) { local_counter.store(number, std::memory_order_release); },
        [&](uint64_t number) {
            participant.get_peer().spin_until(
                [&] { return peer_counter.load(std::memory_order_acquire) == number; });
        });
}

// The receiver polls the message's last byte, which is written last.
Seconds ping_pong_writes(Participant& participant, const Trial& trial) {
    const auto receive_buffer = participant.get_buffer().get_slot(receive_slot);
    uint8_t& sequence_byte = participant.get_buffer().get_slot(send_slot).back();
    const std::atomic_ref<uint8_t> polled(receive_buffer.back());
    polled.store(0, std::memory_order_relaxed);
    return run_ping_pong(
        participant, trial,
        [&](uint64_t number) {
            sequence_byte = static_cast<uint8_t>(number);
            participant.post_send(IBV_WR_RDMA_WRITE, send_slot, receive_slot,
                                  number == trial.message_count);
        },
        [&](uint64_t number) {
            participant.wait_until([&] {
                return polled.load(std::memory_order_acquire) == static_cast<uint8_t>(number);
            });
            if (trial.receiver_reads) read_cache_lines(receive_buffer);
        });
}

// Receives are posted ahead, and replaced while a message is in flight.
Seconds ping_pong_sends(Participant& participant, const Trial& trial) {
    constexpr uint64_t preposted_count = 16;
    for (uint64_t i = 0; i < std::min(preposted_count, trial.message_count); ++i)
        participant.post_receive(receive_slot);
    return run_ping_pong(
        participant, trial,
        [&](uint64_t number) {
            participant.post_send(IBV_WR_SEND, send_slot, receive_slot,
                                  number == trial.message_count);
            if (number + preposted_count <= trial.message_count)
                participant.post_receive(receive_slot);
        },
        [&](uint64_t) {
            participant.wait_for_receive();
            if (trial.receiver_reads)
                read_cache_lines(participant.get_buffer().get_slot(receive_slot));
        });
}

Seconds run_serial_reads(Participant& participant, const Trial& trial) {
    participant.wait_at_barrier();
    if (!participant.is_initiator()) return {};
    return measure_time([&] {
        for (uint64_t i = 0; i < trial.message_count; ++i) {
            participant.post_send(IBV_WR_RDMA_READ, receive_slot, send_slot, true);
            participant.wait_for_sends();
            if (trial.receiver_reads)
                read_cache_lines(participant.get_buffer().get_slot(receive_slot));
        }
    });
}

}  // namespace

Seconds run_latency_trial(Participant& participant, const Trial& trial) {
    constexpr std::array by_operation{ping_pong_cache_line, ping_pong_writes, run_serial_reads,
                                      ping_pong_sends};
    return by_operation[static_cast<size_t>(trial.operation)](participant, trial);
}

}  // namespace pinbell::validation
