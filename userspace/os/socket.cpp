#include "os/socket.hpp"

#include <poll.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstddef>

namespace pinbell::os {
namespace {

Descriptor create_socket(int type) {
    return Descriptor::create(
        "create a socket", [&] { return socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
}

/// Calls bind() or connect().
template <class Call>
bool call_with_address(Call call, const Descriptor& socket, const std::string& path) {
    sockaddr_un address{.sun_family = AF_UNIX};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

/// Connects a datagram socket to `path` and returns the errno. This wakes no listener.
int probe_socket(const std::string& path) {
    const Descriptor socket = create_socket(SOCK_DGRAM);
    return call_with_address(connect, socket, path) ? 0 : errno;
}

}  // namespace

Descriptor listen_unix(const std::string& path) {
    Descriptor socket = create_socket(SOCK_SEQPACKET);
    if (!call_with_address(bind, socket, path)) {
        if (errno == EADDRINUSE || path.starts_with('\0')) return {};
        if (errno == ENOSPC)
            throw_error(ErrorCause::socket_directory, ENOSPC,
                        "no space is left for a socket in PINBELL_DIR; free space in /dev/shm, or "
                        "set PINBELL_DIR");
        throw_errno("create a socket in PINBELL_DIR", ErrorCause::socket_directory);
    }
    check_syscall(listen(socket.get(), INT_MAX), "listen for peers");
    return socket;
}

Descriptor connect_unix(const std::string& path) {
    Descriptor socket = create_socket(SOCK_SEQPACKET);
    if (call_with_address(connect, socket, path)) return socket;
    // An abstract name may belong to another user, whose backlog is full.
    if (errno == ENOENT || errno == ECONNREFUSED || path.starts_with('\0')) return {};
    throw_errno("connect to the peer");
}

Descriptor accept_connection(const Descriptor& listener) {
    Descriptor socket = Descriptor::try_create(
        [&] { return accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK); });
    // The other errors mean that the client has gone, or that the listener was shut down.
    if (!socket && (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS ||
                    errno == EBADF))
        throw_errno("accept a peer");
    return socket;
}

bool is_stale_socket(const std::string& path) {
    return probe_socket(path) == ECONNREFUSED;
}

bool is_listening(const std::string& path) {
    return probe_socket(path) == EPROTOTYPE;
}

void wait_for_packet(const Descriptor& socket, int timeout_ms) {
    pollfd state{.fd = socket.get(), .events = POLLIN};
    poll(&state, 1, timeout_ms);
}

void disconnect(const Descriptor& socket) {
    shutdown(socket.get(), SHUT_RDWR);
}

bool is_disconnected(const Descriptor& socket) {
    pollfd state{.fd = socket.get()};
    return poll(&state, 1, 0) > 0;
}

bool is_same_user(const Descriptor& socket) {
    static std::atomic<bool> has_warned{false};  // other users must not flood the log
    const uid_t user = get_peer_credentials(socket).uid;
    if (user == geteuid()) return true;
    if (!has_warned.exchange(true)) {
        log_warning(
            "refused a process of user {}, since this one runs as user {}; only processes of the "
            "same user connect, so both must call setuid, or neither",
            user, geteuid());
    }
    return false;
}

ucred get_peer_credentials(const Descriptor& socket) {
    ucred peer{};
    socklen_t size = sizeof peer;
    check_syscall(getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size),
                  "get the peer's credentials");
    return peer;
}

PacketStatus send_packet(const Descriptor& socket, std::span<const std::byte> bytes,
                         std::span<const Descriptor> descriptors) {
    std::array<int, max_packet_fds> fds{};
    std::ranges::transform(descriptors, fds.begin(), &Descriptor::get);
    return send_packet(socket.get(), bytes, std::span(fds).first(descriptors.size()));
}

PacketStatus receive_packet(const Descriptor& socket, std::span<std::byte> buffer,
                            std::vector<Descriptor>& descriptors) {
    descriptors.reserve(max_packet_fds);
    const ForkGuard guard;
    const ReceivedPacket packet = receive_packet(socket.get(), buffer);
    for (const int fd : std::span(packet.fds).first(packet.fd_count)) descriptors.emplace_back(fd);
    return packet.status;
}

}  // namespace pinbell::os
