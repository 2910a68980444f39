#include "cm/message.hpp"

#include <algorithm>
#include <cstring>

#include "os/protocol.hpp"
#include "verbs/extensions.hpp"

namespace pinbell::cm {
namespace {

// Message::version is the magic number "pbc", and the protocol version in its low byte.
constexpr uint32_t protocol_magic = 0x70626300;
constexpr uint32_t protocol_version = 2;

/// A mismatch is only logged: the connection manager reports it as a disconnect.
bool has_expected_version(const Message& message) {
    if ((message.version & ~0xffU) != protocol_magic) return false;
    const uint32_t peer_version = message.version & 0xffU;
    if (peer_version == protocol_version) return true;
    os::log_info("{}", os::format_version_mismatch("rdma_cm peer", peer_version, protocol_version));
    return false;
}

/// The private data bytes of the MAD, less the IP addressing header if it has one.
size_t get_private_data_capacity(Message::Kind kind, bool is_datagram) {
    if (kind == Message::Kind::request) return is_datagram ? 180 : 56;
    if (is_datagram) return 136;
    return kind == Message::Kind::reject ? 148 : 196;
}

void clamp_to_limits(Message& message) {
    const uint8_t max_read_depth = verbs::extensions.max_reads_in_flight;
    message.responder_resources = std::min(message.responder_resources, max_read_depth);
    message.initiator_depth = std::min(message.initiator_depth, max_read_depth);
    message.retry_count = std::min(message.retry_count, max_retry_count);
    message.rnr_retry_count = std::min(message.rnr_retry_count, max_retry_count);
    message.qp_number &= qp_number_mask;
    message.psn &= psn_mask;
}

}  // namespace

void Message::set_private_data(bool is_datagram, const void* bytes, size_t length) {
    const size_t capacity = get_private_data_capacity(kind, is_datagram);
    if (!bytes) return;
    if (length > capacity)
        os::throw_error(EINVAL, "private_data_len is {}; the limit for this message is {}", length,
                        capacity);
    std::memcpy(private_bytes.data(), bytes, length);
}

std::span<const uint8_t> Message::get_private_data(bool is_datagram) const {
    return std::span(private_bytes).first(get_private_data_capacity(kind, is_datagram));
}

// Each side sends at most two messages, so the socket buffer is never full.
void send_message(const os::Descriptor& socket, Message message) {
    message.version = protocol_magic | protocol_version;
    os::send_packet(socket, os::as_message_bytes(message), {});
}

std::optional<Message> receive_message(const os::Descriptor& socket) {
    Message message;
    std::vector<os::Descriptor> ignored_descriptors;
    const auto bytes = os::as_writable_message_bytes(message);
    if (os::receive_packet(socket, bytes, ignored_descriptors) == os::PacketStatus::would_block)
        return {};
    if (!has_expected_version(message) || message.kind > Message::Kind::reject) return Message{};
    clamp_to_limits(message);
    return message;
}

}  // namespace pinbell::cm
