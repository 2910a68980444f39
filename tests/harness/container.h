// Isolates processes like two containers that share one volume. Private to the harness.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>

namespace harness {

// As fork(), but the child is the first process of new user, pid, mount, network and IPC
// namespaces. It has PINBELL_DIR and /usr from outside, and its own /proc and 64 MiB /dev/shm.
pid_t fork_into_container();

// The inode and device numbers of this process's namespaces and file systems. Two containers share
// none.
using NamespaceIds = std::array<std::uint64_t, 6>;
NamespaceIds get_namespace_ids();

}  // namespace harness
