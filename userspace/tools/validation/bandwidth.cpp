#include "bandwidth.hpp"

#include <cstring>

namespace pinbell::validation {
namespace {

// Cache-hot trials reuse one slot. A receiver that reads needs the others, to overlap with the
// sender.
SlotCursor make_slot_cursor(const Participant& participant, const Trial& trial) {
    return SlotCursor(trial.receiver_reads ? participant.get_layout().get_slot_count() : 1);
}

uint64_t get_window_size(const Participant& participant, const Trial& trial) {
    return trial.receiver_reads ? participant.get_layout().get_slot_count() : Endpoint::queue_depth;
}

std::span<uint8_t> get_baseline_slot(Participant& participant, size_t slot) {
    return {participant.get_shared_area().get_baseline_buffer() +
                participant.get_layout().get_slot_offset(slot),
            participant.get_layout().message_bytes};
}

// Caches the peer's counter, and loads its cache line only when the cached value is too low.
class CachedCounter {
public:
    CachedCounter(Participant& participant, const std::atomic<uint64_t>& count)
        : participant_(participant), count_(count) {}

    void wait_for(uint64_t min_value) {
        if (cached_value_ >= min_value) return;
        participant_.wait_until(
            [&] { return (cached_value_ = count_.load(std::memory_order_acquire)) >= min_value; });
    }

private:
    Participant& participant_;
    const std::atomic<uint64_t>& count_;
    uint64_t cached_value_ = 0;
};

// Sends each message once the target has a free slot, then waits until all have been consumed.
template <class SendMessage>
void send_with_credits(Participant& participant, const Trial& trial,
                       const SendMessage& send_message) {
    CachedCounter consumed(participant, participant.get_shared_area().get_counters().consumed);
    SlotCursor slots = make_slot_cursor(participant, trial);
    const uint64_t window = get_window_size(participant, trial);
    for (uint64_t number = 1; number <= trial.message_count; ++number) {
        if (number > window) consumed.wait_for(number - window);
        send_message(number, slots.next_slot());
    }
    participant.wait_for_sends();
    consumed.wait_for(trial.message_count);
}

void copy_cache_hot(Participant& participant, const Trial& trial) {
    const auto source = participant.get_buffer().get_slot(0);
    uint8_t* target = get_baseline_slot(participant, 0).data();
    for (uint64_t i = 0; i < trial.message_count; ++i) {
        std::memcpy(target, source.data(), source.size());
        asm volatile("" : : "r"(target) : "memory");  // or the compiler would copy only once
    }
}

void copy_to_reader(Participant& participant, const Trial& trial) {
    send_with_credits(participant, trial, [&](uint64_t number, size_t slot) {
        const auto source = participant.get_buffer().get_slot(slot);
        std::memcpy(get_baseline_slot(participant, slot).data(), source.data(), source.size());
        participant.get_shared_area().get_counters().produced.store(number,
                                                                    std::memory_order_release);
    });
}

void read_copies(Participant& participant, const Trial& trial) {
    CachedCounter produced(participant, participant.get_shared_area().get_counters().produced);
    SlotCursor slots = make_slot_cursor(participant, trial);
    participant.wait_at_barrier();
    for (uint64_t number = 1; number <= trial.message_count; ++number) {
        produced.wait_for(number);
        read_cache_lines(get_baseline_slot(participant, slots.next_slot()));
        participant.get_shared_area().get_counters().consumed.store(number,
                                                                    std::memory_order_release);
    }
}

void post_one_sided(Participant& participant, const Trial& trial, ibv_wr_opcode opcode) {
    for (uint64_t number = 1; number <= trial.message_count; ++number) {
        participant.post_send(opcode, 0, 0, number == trial.message_count);
    }
    participant.wait_for_sends();
}

void post_to_receiver(Participant& participant, const Trial& trial, ibv_wr_opcode opcode) {
    send_with_credits(participant, trial, [&](uint64_t number, size_t slot) {
        participant.post_send(opcode, slot, slot, number == trial.message_count);
    });
}

void receive_messages(Participant& participant, const Trial& trial) {
    SlotCursor slots = make_slot_cursor(participant, trial);
    const uint64_t window = get_window_size(participant, trial);
    for (uint64_t i = 0; i < std::min(window, trial.message_count); ++i)
        participant.post_receive(slots.next_slot());
    slots = make_slot_cursor(participant, trial);
    participant.wait_at_barrier();
    for (uint64_t number = 1; number <= trial.message_count; ++number) {
        const size_t slot = slots.next_slot();
        participant.wait_for_receive();
        if (trial.receiver_reads) read_cache_lines(participant.get_buffer().get_slot(slot));
        if (number + window <= trial.message_count) participant.post_receive(slot);
        participant.get_shared_area().get_counters().consumed.store(number,
                                                                    std::memory_order_release);
    }
}

// The receiver of a READ is the initiator. It reads each message while the next is in flight.
void run_pipelined_reads(Participant& participant, const Trial& trial) {
    SlotCursor slots(2);
    participant.post_send(IBV_WR_RDMA_READ, 0, 0, true);
    for (uint64_t number = 1; number <= trial.message_count; ++number) {
        const size_t slot = slots.next_slot();
        const bool has_next = number < trial.message_count;
        if (has_next) participant.post_send(IBV_WR_RDMA_READ, 1 - slot, 1 - slot, true);
        participant.wait_for_sends(has_next ? 1 : 0);
        read_cache_lines(participant.get_buffer().get_slot(slot));
    }
}

void run_initiator(Participant& participant, const Trial& trial) {
    const bool reads = trial.receiver_reads;
    switch (trial.operation) {
        case Operation::baseline:
            return reads ? copy_to_reader(participant, trial) : copy_cache_hot(participant, trial);
        case Operation::write:
            return reads ? post_to_receiver(participant, trial, IBV_WR_RDMA_WRITE_WITH_IMM)
                         : post_one_sided(participant, trial, IBV_WR_RDMA_WRITE);
        case Operation::read:
            return reads ? run_pipelined_reads(participant, trial)
                         : post_one_sided(participant, trial, IBV_WR_RDMA_READ);
        case Operation::send:
            return post_to_receiver(participant, trial, IBV_WR_SEND);
    }
}

// In a one-sided trial the target sleeps.
void run_target(Participant& participant, const Trial& trial) {
    const bool reads = trial.receiver_reads;
    switch (trial.operation) {
        case Operation::baseline:
            return reads ? read_copies(participant, trial) : participant.wait_at_barrier();
        case Operation::write:
            return reads ? receive_messages(participant, trial) : participant.wait_at_barrier();
        case Operation::read:
            return participant.wait_at_barrier();
        case Operation::send:
            return receive_messages(participant, trial);
    }
}

}  // namespace

Seconds run_bandwidth_trial(Participant& participant, const Trial& trial) {
    if (!participant.is_initiator()) return measure_time([&] { run_target(participant, trial); });
    participant.wait_at_barrier();
    return measure_time([&] { run_initiator(participant, trial); });
}

}  // namespace pinbell::validation
