#include "os/process_memory.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <array>
#include <atomic>
#include <bit>
#include <cerrno>

#include "os/mapping.hpp"
#include "os/random.hpp"

namespace pinbell::os {
namespace {

#if defined(__x86_64__)
constexpr bool kernel_keeps_store_order = true;
#else
constexpr bool kernel_keeps_store_order = false;
#endif

int copy_in_one_call(RemoteProcess process, CopyDirection direction, uint64_t address,
                     std::span<const iovec> segments) {
    char canary_byte = 0;
    std::array<iovec, 1 + max_segments> local;
    local[0] = {&canary_byte, 1};
    std::array<iovec, 2> remote{
        {{to_pointer(process.canary_address), 1}, {to_pointer(address), 0}}};
    size_t count = 1;
    for (const iovec& segment : segments) remote[1].iov_len += (local[count++] = segment).iov_len;
    const auto call = direction == CopyDirection::to_peer ? process_vm_writev : process_vm_readv;
    const ssize_t copied = call(process.pid, local.data(), count, remote.data(), remote.size(), 0);
    // EFAULT with no byte copied means that the canary is unmapped.
    if (copied < 0) return errno == EFAULT ? ESRCH : errno;
    return static_cast<size_t>(copied) == 1 + remote[1].iov_len ? 0 : EFAULT;
}

}  // namespace

// The hint lies in the second quarter of the address space: above the sanitizers' shadow memory,
// and below the executable.
CanaryPage::CanaryPage() {
    const uint64_t quarter =
        std::bit_floor(reinterpret_cast<uintptr_t>(__builtin_frame_address(0))) / 2;
    const uint64_t hint = quarter + round_down(get_random_bits() & (quarter - 1), get_page_bytes());
    const ForkGuard guard;
    page_ = mmap(to_pointer(hint), get_page_bytes(), PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page_ == MAP_FAILED) throw_errno("map the canary page");
    madvise(page_, get_page_bytes(), MADV_DONTFORK);
}

CanaryPage::~CanaryPage() {
    munmap(page_, get_page_bytes());
}

// A raw system call, because the caller may be the mprotect() hook.
void CanaryPage::revoke_access() const {
    syscall(SYS_mprotect, page_, get_page_bytes(), PROT_NONE);
}

bool can_copy_with_process(RemoteProcess process) {
    return process.pid != 0 && copy_in_one_call(process, CopyDirection::from_peer, 0, {}) == 0;
}

int copy_with_process(RemoteProcess process, CopyDirection direction, uint64_t address,
                      std::span<const iovec> segments) {
    if (kernel_keeps_store_order) return copy_in_one_call(process, direction, address, segments);
    for (const iovec& segment : segments) {
        std::atomic_thread_fence(std::memory_order_release);
        if (const int error = copy_in_one_call(process, direction, address, {&segment, 1}))
            return error;
        address += segment.iov_len;
    }
    return 0;
}

}  // namespace pinbell::os
