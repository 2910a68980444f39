#include "stress/memory_corruptor.h"

#include <fcntl.h>

#include <fstream>
#include <string>
#include <utility>

namespace sanity {
namespace {

using namespace pinbell::link;

std::uint64_t get_slot_address(std::uint64_t ring, std::uint32_t index) {
    return ring + offsetof(RingLayout, slots) + index % slot_count * sizeof(RingSlot);
}

std::size_t get_endpoint_offset(std::uint32_t qp_number) {
    return offsetof(SegmentLayout, endpoints) +
           get_endpoint_index(qp_number) * sizeof(EndpointEntry);
}

}  // namespace

MemoryCorruptor::MemoryCorruptor(pid_t peer, const Qp& local_qp, const Qp& remote_qp,
                                 Span remote_memory, std::vector<Span> targets,
                                 std::uint64_t stream)
    : random_(stream),
      peer_memory_fd_(CHECK_OK(open(("/proc/" + std::to_string(peer) + "/mem").c_str(), O_RDWR))),
      targets_(std::move(targets)),
      remote_qp_number_(remote_qp.address.qp_number),
      remote_key_(remote_memory.rkey) {
    std::vector<std::uint64_t> rings;
    std::ifstream maps("/proc/" + std::to_string(peer) + "/maps");
    for (std::string line; std::getline(maps, line);) {
        const auto contains = [&](const char* text) {
            return line.find(text) != std::string::npos;
        };
        const std::uint64_t start = std::stoull(line, nullptr, 16);
        if (contains("pinbell-ring")) rings.push_back(start);
        if (contains("pinbell-doorbell") || (contains("pinbell-grant") && contains(" 4000000")))
            doorbells_.push_back(start);
        if (contains("pinbell-segment") && contains(" rw-s ")) segment_ = start;
        if (contains("pinbell-segment") && contains(" r--s "))
            local_connection_ =
                load<std::uint32_t>(start + get_endpoint_offset(local_qp.address.qp_number));
    }
    CHECK(rings.size() == 2 && doorbells_.size() == 2 && segment_ != 0 && local_connection_ != 0);
    const auto first = load<RingHeader>(get_slot_address(rings[0], 0) + offsetof(RingSlot, header));
    // The caller has sent a 1-byte message and received a 2-byte one, which identifies the rings.
    if (first.length != 2) std::swap(rings[0], rings[1]);
    inbound_ring_ = rings[0];
    outbound_ring_ = rings[1];
}

MemoryCorruptor::~MemoryCorruptor() {
    close(peer_memory_fd_);
}

std::size_t MemoryCorruptor::get_region_offset() const {
    return offsetof(SegmentLayout, keys) + (remote_key_ >> generation_bits) * sizeof(KeyEntry) +
           offsetof(KeyEntry, region);
}

void MemoryCorruptor::corrupt_random_field() {
    const std::uint64_t ring = random_.pick_value({inbound_ring_, outbound_ring_});
    const auto consumed = load<RingCursor>(ring + offsetof(RingLayout, consumed));
    switch (random_.draw_below(16)) {
        case 0:
            return mutate_within(
                ring + random_.pick_value({offsetof(RingLayout, consumed),
                                           offsetof(RingLayout, delivery_lock),
                                           offsetof(RingLayout, progress_requested),
                                           offsetof(RingLayout, arm_words)}),
                16);
        case 1:
            return mutate_within(ring + offsetof(RingLayout, hazards), 4 * sizeof(HazardSlot));
        case 2:
        case 3:
            return mutate_within(get_slot_address(ring, consumed.slots + random_.draw_below(4)),
                                 sizeof(RingSlot));
        case 4:
            return mutate_within(random_.pick_element(doorbells_), 8);
        case 5:
            return mutate_within(segment_, random_.is_one_in(8) ? 24 : 4);
        case 6:
            return mutate_within(segment_ + get_endpoint_offset(remote_qp_number_), 72);
        case 7:
        case 8:
            return mutate_within(segment_ + get_region_offset(), sizeof(Region));
        case 9:
            return mutate_within(segment_ + offsetof(SegmentLayout, receive_heap), 512);
        case 10:
        case 11:
        case 12:
            return fake_consumer_progress();
        default:
            return inject_random_message();
    }
}

void MemoryCorruptor::mutate_within(std::uint64_t address, std::size_t size) {
    address += random_.draw_below(size / 4) * 4;
    const auto old = load<std::uint32_t>(address);
    const auto small = static_cast<std::uint32_t>(random_.draw_size(1 << 17));
    store(address, random_.pick_value({old ^ 1U << random_.draw_below(random_.pick_value({4, 32})),
                                       old + small, old - small, small - 1, -small,
                                       static_cast<std::uint32_t>(random_.draw_bits())}));
}

void MemoryCorruptor::overwrite_range(std::uint64_t address, std::size_t size) {
    std::vector<char> bytes(size);
    random_.fill_bytes(bytes.data(), size);
    CHECK_EQ(pwrite(peer_memory_fd_, bytes.data(), size, static_cast<off_t>(address)), size);
}

void MemoryCorruptor::overwrite_rings() {
    for (const std::uint64_t ring : {inbound_ring_, outbound_ring_})
        overwrite_range(ring, sizeof(RingLayout));
    for (const std::uint64_t doorbell : doorbells_) overwrite_range(doorbell, 64);
}

void MemoryCorruptor::overwrite_segment() {
    overwrite_range(segment_, offsetof(SegmentLayout, keys) + 64 * kib);
    overwrite_range(segment_ + offsetof(SegmentLayout, receive_heap), 64 * kib);
}

void MemoryCorruptor::inject_message(const RingHeader& message) {
    const auto consumed = load<RingCursor>(inbound_ring_ + offsetof(RingLayout, consumed));
    const std::uint64_t slot = get_slot_address(inbound_ring_, consumed.slots);
    store(slot + offsetof(RingSlot, header), message);
    store(slot + offsetof(RingSlot, payload), random_.draw_bits());
    store(slot, static_cast<std::uint16_t>(consumed.slots + 1));
}

void MemoryCorruptor::inject_random_message() {
    const Span target = random_.is_one_in(2) ? targets_.front() : random_.pick_element(targets_);
    const auto length =
        static_cast<std::uint16_t>(random_.is_one_in(4) ? 16 : random_.draw_size(UINT16_MAX));
    const std::uint64_t edge = target.address + random_.pick_value<std::uint64_t>(
                                                    {0, target.size / 2, target.size - length});
    inject_message({.opcode = static_cast<RingOpcode>(
                        random_.draw_below(std::to_underlying(RingOpcode::datagram) + 1)),
                    .flags = static_cast<std::uint8_t>(random_.draw_bits() & random_.draw_bits()),
                    .length = length,
                    .connection = local_connection_ ^
                                  (random_.is_one_in(8) ? 1U << random_.draw_below(32) : 0),
                    .key = target.rkey,
                    .immediate_data = target.rkey,
                    .total_length = static_cast<std::uint32_t>(
                        random_.is_one_in(2) ? length : random_.draw_size(UINT32_MAX)),
                    .address = edge + (random_.is_one_in(3) ? random_.draw_below(17) - 8 : 0)});
}

// Consumes the next message on the peer's behalf, with a random NAK code.
void MemoryCorruptor::fake_consumer_progress() {
    auto consumed = load<RingCursor>(outbound_ring_ + offsetof(RingLayout, consumed));
    const std::uint64_t slot = get_slot_address(outbound_ring_, consumed.slots++);
    if (load<std::uint16_t>(slot) != static_cast<std::uint16_t>(consumed.slots)) return;
    if (random_.is_one_in(8))
        store(slot + offsetof(RingSlot, nak_code),
              static_cast<std::uint8_t>(random_.draw_size(255)));
    store(outbound_ring_ + offsetof(RingLayout, consumed), consumed);
}

}  // namespace sanity
