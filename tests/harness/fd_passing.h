// Sends and receives packets with SCM_RIGHTS descriptors on a Unix socket.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <span>

namespace harness {

inline constexpr std::size_t max_fds_per_packet = 8;

// Returns false and sets errno on failure.
bool send_with_fds(int socket, const void* bytes, std::size_t size,
                   std::span<const int> descriptors);
// Returns the result of recvmsg(). Unfilled elements of `descriptors` are set to -1.
ssize_t receive_with_fds(int socket, void* bytes, std::size_t size, std::span<int> descriptors);

}  // namespace harness
