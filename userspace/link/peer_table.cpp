#include "link/peer_table.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "link/monitored_peer.hpp"
#include "os/protocol.hpp"

namespace pinbell::link {
namespace {

constexpr uint64_t listener_tag = 0;

std::optional<os::DriverDomain> open_module(os::ModuleUse module_use, std::string& failure_reason) {
    if (module_use == os::ModuleUse::off) {
        failure_reason = "PINBELL_MODULE is off";
        return std::nullopt;
    }
    try {
        return os::DriverDomain();
    } catch (const os::Error& error) {
        if (module_use == os::ModuleUse::require)
            os::throw_error(os::ErrorCause::module_setting, error.get_errno(),
                            "PINBELL_MODULE is require, but {}", error.what());
        failure_reason = error.what();
        return std::nullopt;
    }
}

void handle_export_message(Peer& peer, ControlMessage& message, const os::Settings& settings) {
    Imports& imports = peer.get_tx_channel()->get_remote_memory().get_imports();
    if (message.header.type == ControlHeader::remove_export)
        peer.get_tx_channel()->handle_remove_export(message.header.id);
    if (message.header.type != ControlHeader::add_export) return;
    // If the descriptor was dropped for EMFILE, the export is recorded and takes a slower path.
    message.descriptors.resize(1);
    imports.add_import(message.header.id, std::move(message.descriptors.front()), settings);
}

void handle_channel_message(Peer& peer, ControlMessage& message,
                            const RemoteChannels::QuotaToken& quota) {
    RemoteChannels& channels = peer.get_tx_channel()->get_remote_channels();
    if (message.header.type == ControlHeader::remove_channel)
        channels.remove_channel(message.header.id);
    if (message.header.type != ControlHeader::add_channel || message.descriptors.empty()) return;
    // Without the channel, messages wake the peer's progress thread instead.
    os::catch_to_errno("receiving a completion channel", [&] {
        channels.add_channel(message.header.id, std::move(message.descriptors.front()), quota);
    });
}

}  // namespace

PeerTable::PeerTable(const os::Settings& settings, const SharedSegment& segment,
                     const os::EdgeEpoll& progress_epoll,
                     std::function<void()> wake_progress_thread)
    : settings_(settings),
      segment_(segment),
      progress_epoll_(progress_epoll),
      wake_progress_thread_(std::move(wake_progress_thread)),
      doorbell_domain_(open_module(settings.module, module_failure_reason_)),
      directory_(settings.directory),
      process_socket_(directory_, process_index_limit) {
    for (const os::Descriptor& listener : process_socket_.get_listeners()) {
        if (listener) epoll_.add(listener, EPOLLIN, listener_tag);
    }
}

std::shared_ptr<Peer> PeerTable::connect_peer(uint32_t process_index) {
    poll_control_sockets();
    const std::lock_guard guard(lock_);
    return find_or_connect(process_index);
}

std::shared_ptr<Peer> PeerTable::find_or_connect(uint32_t process_index) {
    for (const auto& [tag, outgoing] : outgoing_) {
        // Both sides must close a corrupt link before they can create another.
        if (outgoing.peer->is_corrupt()) os::disconnect(outgoing.send_queue.get_socket());
        // A dead peer's process index may already have been reused.
        if (outgoing.peer->get_process_index() == process_index && !outgoing.peer->is_dead() &&
            !os::is_disconnected(outgoing.send_queue.get_socket())) {
            return outgoing.peer;
        }
    }
    ControlSendQueue send_queue(directory_.connect(process_index));
    if (!send_queue.get_socket()) return nullptr;

    const uint64_t tag = next_tag_++;
    ControlMessage hello{{.type = ControlHeader::hello,
                          .id = get_process_index(),
                          .canary_address = canary_.get_address(),
                          .link_id = static_cast<uint32_t>(tag)}};
    hello.descriptors.push_back(segment_.get_file().duplicate());
    auto peer = std::make_shared<MonitoredPeer>(
        segment_.get_layout(), canary_, process_index, hello.header.link_id,
        doorbell_domain_ ? &*doorbell_domain_ : nullptr, hello.descriptors);
    hello.header.doorbell_id = peer->get_doorbell().get_id();

    progress_epoll_.add(peer->get_doorbell().get_descriptor(), EPOLLIN, tag);
    progress_epoll_.add(send_queue.get_socket(), EPOLLHUP, tag);
    epoll_.add(send_queue.get_socket(), EPOLLOUT, tag);
    send_queue.send_message(std::move(hello));
    outgoing_.emplace(tag, Outgoing{peer, std::move(send_queue)});
    return peer;
}

PeerTable::Outgoing* PeerTable::find_outgoing(const Peer& peer) {
    const auto outgoing = std::ranges::find_if(
        outgoing_, [&](const auto& entry) { return entry.second.peer.get() == &peer; });
    return outgoing == outgoing_.end() ? nullptr : &outgoing->second;
}

void PeerTable::send_message(const Peer& peer, ControlMessage message) {
    const std::lock_guard guard(lock_);
    Outgoing* const outgoing = find_outgoing(peer);
    const bool is_remove_export = message.header.type == ControlHeader::remove_export;
    if (outgoing && outgoing->send_queue.send_message(std::move(message)) && is_remove_export)
        peer.count_removed_export();
}

void PeerTable::poll_control_sockets() noexcept {
    const std::lock_guard guard(lock_);
    // Accept even without an event: after an accept fails with EMFILE, the edge is not repeated.
    accept_connections();
    os::catch_to_errno("reading control messages", [&] {
        std::array<epoll_event, 64> buffer;
        for (size_t count = buffer.size(); count == buffer.size();) {
            const auto events = epoll_.wait(buffer, 0);
            for (const epoll_event& event : events)
                os::catch_to_errno("handling a control socket event",
                                   [&] { handle_socket_event(event.data.u64); });
            count = events.size();
        }
    });
}

void PeerTable::accept_connections() {
    for (const os::Descriptor& listener : process_socket_.get_listeners()) {
        if (listener)
            os::catch_to_errno("accepting a peer's connection",
                               [&] { accept_connections(listener); });
    }
}

void PeerTable::accept_connections(const os::Descriptor& listener) {
    while (os::Descriptor socket = os::accept_connection(listener)) {
        if (!os::is_same_user(socket)) continue;
        os::catch_to_errno("restoring multicast groups",
                           [&] { multicast_table_.restore_memberships(); });
        const uint64_t tag = next_tag_++;
        epoll_.add(socket, EPOLLIN, tag);
        incoming_.emplace(tag, Incoming{std::move(socket)});
    }
}

void PeerTable::handle_socket_event(uint64_t tag) {
    // The event is edge-triggered, and may be for a connection that arrived after
    // poll_control_sockets() called accept_connections().
    if (tag == listener_tag) return accept_connections();
    if (const auto outgoing = outgoing_.find(tag); outgoing != outgoing_.end())
        return outgoing->second.send_queue.flush_messages();
    const auto incoming = incoming_.find(tag);
    if (incoming != incoming_.end() && !receive_messages(incoming->second))
        incoming_.erase(incoming);
}

/// Returns false at end-of-file or on an error. The link is then closed, since a peer could wait
/// indefinitely for a lost message.
bool PeerTable::receive_messages(Incoming& incoming) noexcept {
    bool is_open = false;
    os::catch_to_errno("receiving a control message", [&] {
        ControlMessage message;
        os::PacketStatus status{};
        while ((status = receive_control_message(incoming.socket, message)) ==
               os::PacketStatus::done) {
            if (!incoming.has_hello) {
                // A peer that has exited cannot be connected to, but may have sent datagrams.
                const bool is_hello = message.header.type == ControlHeader::hello;
                if (!handle_hello(incoming, message) &&
                    !(is_hello && os::is_disconnected(incoming.socket)))
                    return;
                incoming.has_hello = true;
            } else if (message.header.type == ControlHeader::datagrams) {
                queue_datagram_batch(message);
            } else if (const auto peer = incoming.peer.lock(); peer && !peer->is_disconnected()) {
                handle_export_message(*peer, message, settings_);
                handle_channel_message(*peer, message, channel_quota_);
            }
        }
        is_open = status == os::PacketStatus::would_block;
    });
    return is_open;
}

void PeerTable::queue_datagram_batch(ControlMessage& message) {
    if (message.descriptors.empty()) return;
    datagram_batches_.push_back(std::move(message.descriptors.front()));
    wake_progress_thread_();
}

std::vector<os::Descriptor> PeerTable::take_datagram_batches() {
    const std::lock_guard guard(lock_);
    return std::exchange(datagram_batches_, {});
}

bool PeerTable::handle_hello(Incoming& incoming, ControlMessage& message) {
    const ControlHeader& header = message.header;
    if (header.version != wire_version) {
        os::throw_error(EPROTO, "{}; use one pinbell release for both processes",
                        os::format_version_mismatch("peer", header.version, wire_version));
    }
    if (header.type != ControlHeader::hello) return false;
    const auto peer = find_or_connect(header.id);
    if (!peer || peer->get_tx_channel()) return false;
    const pid_t peer_pid = os::get_peer_credentials(incoming.socket).pid;
    if (peer_pid != os::get_peer_credentials(find_outgoing(*peer)->send_queue.get_socket()).pid)
        os::throw_error(EPROTO, "pid {} sent process index {}, which another process owns",
                        peer_pid, header.id);
    const TxChannel::PeerResources resources{message.descriptors,
                                             header.doorbell_id,
                                             header.link_id,
                                             {peer_pid, header.canary_address},
                                             header.id == get_process_index()};
    peer->set_tx_channel(
        std::make_unique<TxChannel>(resources, settings_, [this] { poll_control_sockets(); }));
    incoming.peer = peer;
    return true;
}

std::vector<std::shared_ptr<Peer>> PeerTable::list_peers() {
    const std::lock_guard guard(lock_);
    std::vector<std::shared_ptr<Peer>> peers;
    peers.reserve(outgoing_.size());
    for (const auto& [tag, outgoing] : outgoing_) peers.push_back(outgoing.peer);
    for (const auto& weak_peer : disconnected_peers_) {
        if (auto peer = weak_peer.lock()) peers.push_back(std::move(peer));
    }
    return peers;
}

std::shared_ptr<Peer> PeerTable::find_peer(uint64_t tag) {
    const std::lock_guard guard(lock_);
    const auto outgoing = outgoing_.find(tag);
    return outgoing == outgoing_.end() ? nullptr : outgoing->second.peer;
}

void PeerTable::disconnect_peer(uint64_t tag) {
    const std::lock_guard guard(lock_);
    const auto outgoing = outgoing_.extract(tag);
    if (!outgoing) return;
    Peer& peer = *outgoing.mapped().peer;
    peer.mark_disconnected();
    std::erase_if(disconnected_peers_, [](const auto& weak_peer) { return weak_peer.expired(); });
    if (peer.is_process_alive())
        os::catch_to_errno("disconnecting a peer",
                           [&] { disconnected_peers_.push_back(outgoing.mapped().peer); });
    progress_epoll_.remove(peer.get_doorbell().get_descriptor());
    const auto incoming = std::ranges::find_if(
        incoming_, [&](const auto& entry) { return entry.second.peer.lock().get() == &peer; });
    if (incoming == incoming_.end()) return;
    receive_messages(incoming->second);  // reads any final datagram batch
    incoming_.erase(incoming);
}

}  // namespace pinbell::link
