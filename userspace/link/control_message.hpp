// The link control protocol: messages on a Unix socket that set up a link and pass descriptors with
// SCM_RIGHTS. No message has a reply, so a stopped peer never blocks the sender.
#pragma once

#include <deque>
#include <utility>
#include <vector>

#include "link/segment_layout.hpp"
#include "os/socket.hpp"

namespace pinbell::link {

struct ControlHeader {
    enum Type : uint32_t {
        hello = 1,       // `id` is the sender's process index; carries a segment, ring and doorbell
        add_export,      // `id` is the export id; carries a file or a grant
        remove_export,   // `id` is the export id
        datagrams,       // carries the file of a DatagramBatch
        add_channel,     // `id` is the channel id of an ArmWord; carries the channel's eventfd
        remove_channel,  // `id` is the channel id
    };

    uint32_t version = wire_version;
    Type type{};
    uint32_t id = 0;
    uint32_t doorbell_id = 0;
    uint64_t canary_address = 0;
    uint32_t link_id = 0;  // chosen by the sender
    uint32_t unused = 0;
};

struct ControlMessage {
    ControlHeader header;
    std::vector<os::Descriptor> descriptors;
};

/// A non-blocking socket to a peer, and the messages that wait for space in its send buffer.
class ControlSendQueue {
public:
    explicit ControlSendQueue(os::Descriptor socket) : socket_(std::move(socket)) {}

    const os::Descriptor& get_socket() const { return socket_; }
    /// Returns false if `message` is a removal that only cancelled an unsent addition.
    bool send_message(ControlMessage message);
    void flush_messages();

private:
    os::Descriptor socket_;
    std::deque<ControlMessage> unsent_messages_;
};

os::PacketStatus receive_control_message(const os::Descriptor& socket, ControlMessage& message);

}  // namespace pinbell::link
