// Non-blocking Unix SOCK_SEQPACKET sockets that carry descriptors.
#pragma once

#include <sys/socket.h>

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "os/descriptor.hpp"
#include "os/packet.hpp"

namespace pinbell::os {

/// A `path` that begins with a null character is abstract. Returns no descriptor if it is in use.
Descriptor listen_unix(const std::string& path);
/// Returns no descriptor if nothing listens at `path`.
Descriptor connect_unix(const std::string& path);
/// Returns no descriptor if no connection is pending.
Descriptor accept_connection(const Descriptor& listener);

/// Whether `path` is a socket file that no process has open. Does not wake a listener.
bool is_stale_socket(const std::string& path);
bool is_listening(const std::string& path);
/// Blocks until `socket` is readable or `timeout_ms` has elapsed.
void wait_for_packet(const Descriptor& socket, int timeout_ms);
bool is_disconnected(const Descriptor& socket);
/// Both ends then get POLLHUP.
void disconnect(const Descriptor& socket);
/// Whether the peer of an accepted socket has our effective user. Logs the first mismatch.
bool is_same_user(const Descriptor& socket);
/// Returns SO_PEERCRED, as seen from this process's namespaces.
ucred get_peer_credentials(const Descriptor& socket);

PacketStatus send_packet(const Descriptor& socket, std::span<const std::byte> bytes,
                         std::span<const Descriptor> descriptors);

/// A short packet leaves the rest of `buffer` unchanged. Descriptors beyond RLIMIT_NOFILE are
/// dropped.
PacketStatus receive_packet(const Descriptor& socket, std::span<std::byte> buffer,
                            std::vector<Descriptor>& descriptors);

}  // namespace pinbell::os
