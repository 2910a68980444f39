#include "verification.hpp"

#include <algorithm>

#include "failure.hpp"

namespace pinbell::validation {
namespace {

// Neither value occurs in a message. They differ so that a copy of guard bytes is detected too.
constexpr uint8_t receiver_poison_byte = 0xff;
constexpr uint8_t sender_poison_byte = 0xfe;

// Has no short period, so that data at the wrong offset does not match.
uint8_t get_pattern_byte(size_t position, Operation operation) {
    const uint64_t mixed = (position + 1) * (position + 1 + static_cast<uint64_t>(operation));
    return static_cast<uint8_t>((mixed * 0x9e3779b97f4a7c15U >> 32) * sender_poison_byte >> 32);
}

void fill_buffer(const Buffer& buffer, Operation operation) {
    const auto bytes = buffer.get_bytes();
    std::fill(bytes.begin(), bytes.end(), sender_poison_byte);
    for (size_t slot = 0; slot < buffer.get_layout().get_slot_count(); ++slot) {
        size_t position = buffer.get_layout().get_slot_offset(slot);
        for (uint8_t& byte : buffer.get_slot(slot)) byte = get_pattern_byte(position++, operation);
    }
}

void check_buffer(const Buffer& buffer, Operation operation) {
    const Layout& layout = buffer.get_layout();
    const auto bytes = buffer.get_bytes();
    size_t position = 0;
    const auto check_until = [&](size_t end, const char* location, const auto& expected) {
        for (; position < end; ++position) {
            if (bytes[position] == expected()) continue;
            throw Failure(
                "data mismatch after a {} of {}: byte {} of the buffer, {} a message, is {:#04x} "
                "but expected {:#04x}",
                get_name(operation), host::format_size(layout.message_bytes), position, location,
                bytes[position], expected());
        }
    };
    const auto get_poison_byte = [] { return receiver_poison_byte; };
    for (size_t slot = 0; slot < layout.get_slot_count(); ++slot) {
        check_until(layout.get_slot_offset(slot), "outside", get_poison_byte);
        check_until(position + layout.message_bytes, "inside",
                    [&] { return get_pattern_byte(position, operation); });
    }
    check_until(bytes.size(), "outside", get_poison_byte);
}

ibv_wr_opcode to_opcode(Operation operation) {
    if (operation == Operation::send) return IBV_WR_SEND;
    return operation == Operation::write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
}

void transfer_slots(Participant& participant, Operation operation) {
    const size_t slots = participant.get_layout().get_slot_count();
    const bool is_send_receiver = operation == Operation::send && !participant.is_initiator();
    for (size_t slot = 0; is_send_receiver && slot < slots; ++slot) participant.post_receive(slot);
    participant.wait_at_barrier();
    for (size_t slot = 0; slot < slots; ++slot) {
        if (participant.is_initiator())
            participant.post_send(to_opcode(operation), slot, slot, true);
        if (is_send_receiver) participant.wait_for_receive();
    }
    participant.wait_for_sends();
    participant.wait_at_barrier();
}

}  // namespace

void verify_operation(Participant& participant, Operation operation) {
    const bool is_receiver = participant.is_initiator() == (operation == Operation::read);
    const auto bytes = participant.get_buffer().get_bytes();
    if (is_receiver) {
        std::fill(bytes.begin(), bytes.end(), receiver_poison_byte);
    } else {
        fill_buffer(participant.get_buffer(), operation);
    }
    transfer_slots(participant, operation);
    if (is_receiver) check_buffer(participant.get_buffer(), operation);
}

}  // namespace pinbell::validation
