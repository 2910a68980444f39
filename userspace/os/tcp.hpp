// Non-blocking TCP sockets.
#pragma once

#include <cstddef>
#include <span>

#include "os/deadline.hpp"
#include "os/descriptor.hpp"
#include "os/host_address.hpp"
#include "os/ip_address.hpp"

namespace pinbell::os {

Descriptor listen_tcp(const IpAddress& address);
/// Wakes any thread that is polling the listening `socket`.
void stop_listening(const Descriptor& socket);
IpAddress get_local_address(const Descriptor& socket);
/// Returns no descriptor if the connection is refused or `deadline` passes.
Descriptor connect_tcp(const IpAddress& address, Deadline deadline);

/// Sets TCP_NODELAY, and keepalive probes that detect a dead host within 30 s.
void enable_keepalive(const Descriptor& socket);
bool is_closed_by_peer(int socket);

/// Blocks until one of `sockets` is readable or `deadline` passes.
void wait_for_input(std::span<const int> sockets, Deadline deadline);

/// `bytes` must fit the socket's send buffer. A failure shuts the socket down, which the next
/// receive reports.
void send_bytes(const Descriptor& socket, std::span<const std::byte> bytes);
/// Advances `buffer` past the bytes received. Returns false if the peer has closed the connection.
bool receive_bytes(const Descriptor& socket, std::span<std::byte>& buffer);

}  // namespace pinbell::os
