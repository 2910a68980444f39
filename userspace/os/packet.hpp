// Packet I/O on Unix SOCK_SEQPACKET sockets, with SCM_RIGHTS. It restarts after EINTR and never
// raises SIGPIPE. socket.hpp wraps it for the device's descriptors.
#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "os/unique_fd.hpp"

namespace pinbell::os {

constexpr size_t max_packet_fds = 4;

enum class PacketStatus { done, would_block, closed };

struct ReceivedPacket {
    PacketStatus status;
    size_t length_bytes = 0;
    /// With `closed`: the peer closed its end with packets unread (ECONNRESET). The kernel reports
    /// this once, and the packets that the peer sent before can still be received.
    bool is_reset = false;
    size_t fd_count = 0;
    /// Close-on-exec, and owned by the caller. Those beyond RLIMIT_NOFILE are dropped.
    std::array<int, max_packet_fds> fds{};
};

/// Both sockets are blocking and close-on-exec.
std::array<UniqueFd, 2> create_packet_socket_pair();

/// `fds` holds at most max_packet_fds.
PacketStatus send_packet(int socket, std::span<const std::byte> bytes,
                         std::span<const int> fds = {});

/// A longer packet is truncated; a shorter one leaves the rest of `buffer` unchanged. `flags` are
/// those of recvmsg().
ReceivedPacket receive_packet(int socket, std::span<std::byte> buffer, int flags = 0);

}  // namespace pinbell::os
