#include "link/control_message.hpp"

#include <utility>

#include "os/protocol.hpp"

namespace pinbell::link {

bool ControlSendQueue::send_message(ControlMessage message) {
    // A removal cancels an unsent addition, so descriptors do not accumulate for a stopped peer.
    const auto is_cancelled = [&](const ControlMessage& other) {
        const auto types = std::pair(other.header.type, message.header.type);
        return other.header.id == message.header.id &&
               (types == std::pair(ControlHeader::add_export, ControlHeader::remove_export) ||
                types == std::pair(ControlHeader::add_channel, ControlHeader::remove_channel));
    };
    if (std::erase_if(unsent_messages_, is_cancelled) != 0) return false;
    unsent_messages_.push_back(std::move(message));
    flush_messages();
    return true;
}

void ControlSendQueue::flush_messages() {
    for (; !unsent_messages_.empty(); unsent_messages_.pop_front()) {
        const ControlMessage& message = unsent_messages_.front();
        const auto bytes = os::as_message_bytes(message.header);
        if (os::send_packet(socket_, bytes, message.descriptors) == os::PacketStatus::would_block)
            return;
    }
}

os::PacketStatus receive_control_message(const os::Descriptor& socket, ControlMessage& message) {
    message = {};
    const os::PacketStatus status = os::receive_packet(
        socket, os::as_writable_message_bytes(message.header), message.descriptors);
    if (message.header.type == ControlHeader::add_export && !message.descriptors.empty())
        message.descriptors.front().preserve_record_locks();
    return status;
}

}  // namespace pinbell::link
