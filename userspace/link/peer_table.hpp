// The peers of this process and their control sockets. A link has two connections: each side
// connects to the other, and sends only on the connection that it opened.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "link/control_message.hpp"
#include "link/multicast_table.hpp"
#include "link/peer.hpp"
#include "link/shared_segment.hpp"
#include "os/events.hpp"
#include "os/socket_directory.hpp"

namespace pinbell::link {

/// Lock order: `lock_` is acquired after the data path's locks.
class PeerTable {
public:
    /// Each peer's doorbell and EPOLLHUP are reported to `progress_epoll`, under the peer's tag.
    /// `wake_progress_thread` makes the progress thread call take_datagram_batches().
    PeerTable(const os::Settings& settings, const SharedSegment& segment,
              const os::EdgeEpoll& progress_epoll, std::function<void()> wake_progress_thread);

    static constexpr uint64_t first_peer_tag = 16;

    uint32_t get_process_index() const { return process_socket_.get_process_index(); }
    const os::SocketDirectory& get_directory() const { return directory_; }
    MulticastTable& get_multicast_table() { return multicast_table_; }
    /// Returns why the module is not in use, or an empty string.
    const std::string& get_module_failure_reason() const { return module_failure_reason_; }

    /// Returns null if no process has `process_index`.
    std::shared_ptr<Peer> connect_peer(uint32_t process_index);
    void send_message(const Peer& peer, ControlMessage message);

    /// Readable when poll_control_sockets() has work.
    const os::Descriptor& get_descriptor() const { return epoll_.get_descriptor(); }
    /// Accepts pending connections and reads pending control messages.
    void poll_control_sockets() noexcept;

    /// Removes and returns the DatagramBatch files that have arrived.
    std::vector<os::Descriptor> take_datagram_batches();

    /// Returns every peer that may hold a hazard, including disconnected ones that are alive.
    std::vector<std::shared_ptr<Peer>> list_peers();
    std::shared_ptr<Peer> find_peer(uint64_t tag);
    /// Removes a peer whose control socket has reported EPOLLHUP.
    void disconnect_peer(uint64_t tag);

private:
    struct Outgoing {
        std::shared_ptr<Peer> peer;
        ControlSendQueue send_queue;
    };

    struct Incoming {
        os::Descriptor socket;
        std::weak_ptr<Peer> peer;
        bool has_hello = false;
    };

    std::shared_ptr<Peer> find_or_connect(uint32_t process_index);
    Outgoing* find_outgoing(const Peer& peer);
    void accept_connections();
    void accept_connections(const os::Descriptor& listener);
    void queue_datagram_batch(ControlMessage& message);
    void handle_socket_event(uint64_t tag);
    bool receive_messages(Incoming& incoming) noexcept;
    bool handle_hello(Incoming& incoming, ControlMessage& message);

    const os::Settings& settings_;
    const SharedSegment& segment_;
    const os::EdgeEpoll& progress_epoll_;
    const std::function<void()> wake_progress_thread_;
    std::string module_failure_reason_;
    std::optional<os::DriverDomain> doorbell_domain_;
    os::SocketDirectory directory_;
    os::SocketDirectory::ProcessSocket process_socket_;
    MulticastTable multicast_table_{directory_};
    os::EdgeEpoll epoll_;
    os::CanaryPage canary_;
    const RemoteChannels::QuotaToken channel_quota_ = std::make_shared<int>();

    std::mutex lock_;  // guards the members below
    uint64_t next_tag_ = first_peer_tag;
    std::map<uint64_t, Outgoing> outgoing_;
    std::map<uint64_t, Incoming> incoming_;
    std::vector<os::Descriptor> datagram_batches_;
    std::vector<std::weak_ptr<Peer>> disconnected_peers_;  // alive when their link closed
};

}  // namespace pinbell::link
