#include "os/tcp.hpp"

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <climits>
#include <cstddef>
#include <format>
#include <utility>
#include <vector>

namespace pinbell::os {
namespace {

Descriptor create_socket(const IpAddress& address) {
    return Descriptor::try_create([&] {
        return socket(address.get_family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    });
}

void set_option(const Descriptor& socket, int level, int name, int value) {
    setsockopt(socket.get(), level, name, &value, sizeof value);
}

}  // namespace

Descriptor listen_tcp(const IpAddress& address) {
    Descriptor socket = create_socket(address);
    if (!socket) throw_errno("create a socket");
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    check_syscall(
        bind(socket.get(), address.get_sockaddr(), sizeof(sockaddr_in6)),
        std::format("listen on port {} of {}", address.get_port(), address.format_host()));
    check_syscall(listen(socket.get(), INT_MAX), "listen");
    return socket;
}

void stop_listening(const Descriptor& socket) {
    shutdown(socket.get(), SHUT_RD);
}

IpAddress get_local_address(const Descriptor& socket) {
    return get_local_address(socket.get());
}

Descriptor connect_tcp(const IpAddress& address, Deadline deadline) {
    Descriptor socket = create_socket(address);
    if (!socket && errno != EAFNOSUPPORT) throw_errno("create a socket");
    if (!socket || (connect(socket.get(), address.get_sockaddr(), sizeof(sockaddr_in6)) < 0 &&
                    errno != EINPROGRESS))
        return {};
    pollfd watched{socket.get(), POLLOUT};
    while (poll(&watched, 1, deadline.get_remaining_ms()) < 0 && errno == EINTR) continue;
    if (watched.revents != POLLOUT) return {};
    // With no listener, a socket whose ephemeral port equals the target port connects to itself.
    const IpAddress local = get_local_address(socket);
    return local.get_port() == address.get_port() && local.format_host() == address.format_host()
               ? Descriptor()
               : std::move(socket);
}

void enable_keepalive(const Descriptor& socket) {
    set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 10);
    set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 5);
    set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, 4);
}

bool is_closed_by_peer(int socket) {
    pollfd watched{socket, POLLRDHUP};
    return poll(&watched, 1, 0) > 0;
}

void wait_for_input(std::span<const int> sockets, Deadline deadline) {
    std::vector<pollfd> watched;
    for (const int socket : sockets) watched.push_back({socket, POLLIN});
    if (poll(watched.data(), watched.size(), deadline.get_remaining_ms()) < 0 && errno != EINTR)
        throw_errno("wait for a socket");
}

void send_bytes(const Descriptor& socket, std::span<const std::byte> bytes) {
    if (send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) !=
        static_cast<ssize_t>(bytes.size()))
        shutdown(socket.get(), SHUT_RDWR);
}

bool receive_bytes(const Descriptor& socket, std::span<std::byte>& buffer) {
    const ssize_t count = recv(socket.get(), buffer.data(), buffer.size(), 0);
    if (count > 0) buffer = buffer.subspan(count);
    return count > 0 || (count < 0 && errno == EAGAIN);
}

}  // namespace pinbell::os
