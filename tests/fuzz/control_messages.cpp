// The packets on the device's and the connection manager's Unix sockets.
#include <sys/eventfd.h>

#include "cm/message.hpp"
#include "fuzz/device.hpp"
#include "fuzz/messages.hpp"
#include "link/peer_table.hpp"
#include "verbs/limits.hpp"

namespace fuzz {
namespace {

using namespace pinbell;
using link::ControlHeader;

/// A descriptor that a control message passes. A hello needs the first four.
enum DescriptorKind : char {
    segment_fd = 'h',
    ring_fd = 'r',
    page_fd = 'p',
    event_fd = 'e',
    socket_fd = 's'
};
constexpr size_t max_descriptors = 4;

/// A peer that connects to a PeerTable, and sends arbitrary packets.
class FakePeer {
public:
    explicit FakePeer(uint32_t target_index) : socket_(directory_.connect(target_index)) {}

    uint32_t get_process_index() const { return process_socket_.get_process_index(); }

    void send(std::string_view packet, std::string_view descriptor_kinds) const {
        std::vector<os::Descriptor> descriptors;
        for (const char kind : descriptor_kinds.substr(0, max_descriptors))
            descriptors.push_back(create_descriptor(kind));
        os::send_packet(socket_, std::as_bytes(std::span(packet)), descriptors);
    }

    /// Whether every copy of the socket_fd has been closed.
    bool are_descriptors_closed() {
        socket_ = {};
        leak_detector_.first = {};
        return os::is_disconnected(leak_detector_.second);
    }

private:
    os::Descriptor create_descriptor(char kind) const {
        static const link::SharedSegment segment;
        if (kind == segment_fd) return segment.get_file().duplicate();
        if (kind == ring_fd) return os::create_memory_file("ring", sizeof(link::RingLayout));
        if (kind == page_fd) return os::create_memory_file("page", os::get_page_bytes());
        if (kind == event_fd) return os::create_eventfd(EFD_NONBLOCK);
        if (kind == socket_fd) return leak_detector_.first.duplicate();
        return os::create_memory_file("empty", 0);
    }

    const os::SocketDirectory directory_{get_private_directory() + "/control"};
    const os::SocketDirectory::ProcessSocket process_socket_{directory_, link::process_index_limit};
    os::Descriptor socket_;
    std::pair<os::Descriptor, os::Descriptor> leak_detector_ = create_socket_pair(SOCK_SEQPACKET);
};

void expect_export_recorded(link::Peer& peer, const ControlHeader& header) {
    const bool is_known =
        peer.get_tx_channel()->get_remote_memory().get_imports().has_import(header.id);
    expect(header.type != ControlHeader::add_export || is_known, "add_export is recorded");
    expect(header.type != ControlHeader::remove_export || !is_known, "remove_export is recorded");
}

void replay_input(InputReader reader, const FakePeer& fake_peer, link::PeerTable& peer_table) {
    for (bool is_first = true; !reader.empty(); is_first = false) {
        std::string packet(reader.read_chunk());
        if (packet.empty()) return;  // an empty packet is read as EOF
        auto header = InputReader(packet).read_value<ControlHeader>();
        if (is_first) {
            // An id of 0 selects the fake peer's index. Others are moved out of range, since they
            // could equal the PeerTable's own.
            header.id = header.id == 0 ? fake_peer.get_process_index()
                                       : header.id | (link::process_index_limit + 1);
            packet.replace(0, sizeof header, to_bytes(header), 0, packet.size());
        }
        fake_peer.send(packet, reader.read_chunk());
        peer_table.poll_control_sockets();
        for (const auto& peer : peer_table.list_peers()) {
            if (peer->get_process_index() != fake_peer.get_process_index() ||
                !peer->get_tx_channel() || packet.size() < sizeof header)
                continue;
            expect(!is_first || (header.version == link::wire_version &&
                                 header.type == ControlHeader::hello),
                   "only a hello of this version creates a connection");
            expect_export_recorded(*peer, header);
        }
    }
}

std::string encode_message(const ControlHeader& header, const std::string& descriptor_kinds) {
    return encode_chunk(to_bytes(header)) + encode_chunk(descriptor_kinds);
}

}  // namespace

void test_control_messages(std::string_view input) {
    static const link::SharedSegment segment;
    const os::Settings settings{get_private_directory() + "/control", os::ModuleUse::off};
    const os::EdgeEpoll progress_poller;
    auto peer_table = std::make_unique<link::PeerTable>(settings, segment, progress_poller, [] {});
    FakePeer fake_peer(peer_table->get_process_index());
    replay_input(InputReader(input), fake_peer, *peer_table);
    peer_table.reset();
    expect(fake_peer.are_descriptors_closed(), "no descriptor from a peer is leaked");
}

Inputs make_control_message_seeds() {
    const std::string hello =
        encode_message({.type = ControlHeader::hello}, {segment_fd, ring_fd, page_fd, event_fd});
    return {
        hello + encode_message({.type = ControlHeader::add_export, .id = 1}, {page_fd}) +
            encode_message({.type = ControlHeader::add_export, .id = 2}, {socket_fd, page_fd}) +
            encode_message({.type = ControlHeader::remove_export, .id = 1}, ""),
        hello + hello,
        encode_message({.type = ControlHeader::hello}, {segment_fd, ring_fd, page_fd, socket_fd}),
        encode_message({.type = ControlHeader::hello, .doorbell_id = 1},
                       {segment_fd, ring_fd, socket_fd})};
}

void test_cm_message(std::string_view packet) {
    using Kind = cm::Message::Kind;
    const auto [local, remote] = create_socket_pair(SOCK_SEQPACKET);
    os::send_packet(remote, std::as_bytes(std::span(packet)), {});
    const auto message = cm::receive_message(local);
    expect(message.has_value(), "a packet is received");
    if (!message || message->kind == Kind::invalid) return;
    expect(message->kind <= Kind::reject && packet.size() >= sizeof *message,
           "a short packet or an unknown kind is reported as malformed");
    expect(std::max(message->responder_resources, message->initiator_depth) <=
                   verbs::max_reads_in_flight &&
               std::max(message->retry_count, message->rnr_retry_count) <= 7 &&
               std::max(message->qp_number, message->psn) < 1 << 24,
           "a message's fields are within their limits");
    for (const bool datagram : {false, true}) {
        const auto data = message->get_private_data(datagram);
        cm::Message copy = *message;
        copy.set_private_data(datagram, data.data(), data.size());
        cm::send_message(remote, copy);
        expect(to_bytes(cm::receive_message(local).value_or(cm::Message())) == to_bytes(*message),
               "a message round-trips");
    }
}

Inputs make_cm_message_seeds() {
    using Kind = cm::Message::Kind;
    const auto [local, remote] = create_socket_pair(SOCK_SEQPACKET);
    Inputs packets;
    for (const Kind kind : {Kind::request, Kind::reply, Kind::ready, Kind::reject}) {
        cm::send_message(remote,
                         {.kind = kind, .initiator_depth = 16, .retry_count = 7, .psn = 0xffffff});
        packets.push_back(to_bytes(cm::receive_message(local).value_or(cm::Message())));
    }
    return packets;
}

}  // namespace fuzz
