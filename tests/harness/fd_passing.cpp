#include "harness/fd_passing.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace harness {
namespace {

struct Packet {
    Packet(void* bytes, std::size_t size, std::size_t descriptors) : payload{bytes, size} {
        header.msg_iov = &payload;
        header.msg_iovlen = 1;
        header.msg_control = control;
        header.msg_controllen = descriptors == 0 ? 0 : CMSG_LEN(descriptors * sizeof(int));
    }

    iovec payload;
    alignas(cmsghdr) char control[CMSG_SPACE(max_fds_per_packet * sizeof(int))] = {};
    msghdr header{};
};

}  // namespace

bool send_with_fds(int socket, const void* bytes, std::size_t size,
                   std::span<const int> descriptors) {
    Packet packet(const_cast<void*>(bytes), size, descriptors.size());
    if (cmsghdr* rights = CMSG_FIRSTHDR(&packet.header)) {
        rights->cmsg_len = packet.header.msg_controllen;
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        std::memcpy(CMSG_DATA(rights), descriptors.data(), descriptors.size_bytes());
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket, &packet.header, MSG_NOSIGNAL)) >= 0;
}

ssize_t receive_with_fds(int socket, void* bytes, std::size_t size, std::span<int> descriptors) {
    Packet packet(bytes, size, descriptors.size());
    std::ranges::fill(descriptors, -1);
    const ssize_t received_bytes =
        TEMP_FAILURE_RETRY(recvmsg(socket, &packet.header, MSG_CMSG_CLOEXEC));
    if (const cmsghdr* rights = received_bytes > 0 ? CMSG_FIRSTHDR(&packet.header) : nullptr)
        std::memcpy(descriptors.data(), CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
    return received_bytes;
}

}  // namespace harness
