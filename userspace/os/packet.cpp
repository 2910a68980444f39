#include "os/packet.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "os/error.hpp"

namespace pinbell::os {
namespace {

struct alignas(cmsghdr) ControlBuffer {
    std::array<char, CMSG_SPACE(max_packet_fds * sizeof(int))> bytes{};
};

}  // namespace

std::array<UniqueFd, 2> create_packet_socket_pair() {
    std::array<int, 2> fds{};
    check_syscall(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds.data()),
                  "create a socket pair");
    return {UniqueFd(fds[0]), UniqueFd(fds[1])};
}

PacketStatus send_packet(int socket, std::span<const std::byte> bytes, std::span<const int> fds) {
    iovec data{const_cast<std::byte*>(bytes.data()), bytes.size()};
    msghdr message{.msg_iov = &data, .msg_iovlen = 1};
    ControlBuffer control_buffer;
    if (!fds.empty()) {
        message.msg_control = &control_buffer;
        message.msg_controllen = CMSG_SPACE(fds.size_bytes());
        cmsghdr* header = CMSG_FIRSTHDR(&message);
        header->cmsg_len = CMSG_LEN(fds.size_bytes());
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        std::memcpy(CMSG_DATA(header), fds.data(), fds.size_bytes());
    }
    if (TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) >= 0) return PacketStatus::done;
    if (errno == EAGAIN) return PacketStatus::would_block;
    if (errno == EPIPE || errno == ECONNRESET) return PacketStatus::closed;
    throw_errno(fds.empty() ? "send a packet to the peer" : "pass descriptors to the peer");
}

ReceivedPacket receive_packet(int socket, std::span<std::byte> buffer, int flags) {
    iovec data{buffer.data(), buffer.size()};
    ControlBuffer control_buffer;
    msghdr message{.msg_iov = &data,
                   .msg_iovlen = 1,
                   .msg_control = &control_buffer,
                   .msg_controllen = sizeof control_buffer};
    const ssize_t length = TEMP_FAILURE_RETRY(recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC));
    if (length < 0 && errno == EAGAIN) return {PacketStatus::would_block};
    if (length < 0) return {.status = PacketStatus::closed, .is_reset = errno == ECONNRESET};
    ReceivedPacket packet{length == 0 ? PacketStatus::closed : PacketStatus::done,
                          static_cast<size_t>(length)};
    if (const cmsghdr* header = CMSG_FIRSTHDR(&message);
        header && header->cmsg_type == SCM_RIGHTS) {
        packet.fd_count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        std::memcpy(packet.fds.data(), CMSG_DATA(header), packet.fd_count * sizeof(int));
    }
    return packet;
}

}  // namespace pinbell::os
