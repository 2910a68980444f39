// Copies to and from another process with process_vm_readv() and process_vm_writev().
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <cstdint>
#include <span>

#include "os/driver.hpp"

namespace pinbell::os {

/// Detects pid reuse: a page at a random address, which survives neither fork nor exec.
///
/// A pid may be reused between any check and the system call. The call resolves the mm once and
/// stops at the first fault, so a call whose first iovec is the canary cannot touch another
/// process.
class CanaryPage {
public:
    CanaryPage();
    ~CanaryPage();
    CanaryPage(const CanaryPage&) = delete;
    CanaryPage& operator=(const CanaryPage&) = delete;

    uint64_t get_address() const { return reinterpret_cast<uintptr_t>(page_); }
    /// Makes all later copies fail with ESRCH.
    void revoke_access() const;

private:
    void* page_;
};

struct RemoteProcess {
    pid_t pid;
    uint64_t canary_address;
};

constexpr size_t max_segments = 64;

/// Copies `segments` in order, at `address` in `process`. Returns 0 or an errno.
int copy_with_process(RemoteProcess process, CopyDirection direction, uint64_t address,
                      std::span<const iovec> segments);

/// Whether the pid still names `process`, and the ptrace policy permits the copy.
bool can_copy_with_process(RemoteProcess process);

}  // namespace pinbell::os
