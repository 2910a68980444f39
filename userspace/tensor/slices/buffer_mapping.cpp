#include "tensor/slices/buffer_mapping.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "tensor/allocation.hpp"
#include "tensor/errors.hpp"

namespace pinbell::tensor {
namespace {

std::byte* map_or_throw(void* address, uint64_t length, int protection, int flags, int descriptor) {
    void* memory = mmap(address, length, protection, flags | MAP_NORESERVE, descriptor, 0);
    check_syscall(memory == MAP_FAILED ? -1 : 0, "map a buffer");
    return static_cast<std::byte*>(memory);
}

/// Reserves an address range that is aligned for huge pages.
std::byte* reserve_aligned_range(uint64_t length) {
    length += -length % sysconf(_SC_PAGESIZE);
    std::byte* reservation =
        map_or_throw(nullptr, length + huge_page_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    const uintptr_t padding_bytes = -reinterpret_cast<uintptr_t>(reservation) % huge_page_bytes;
    if (padding_bytes != 0) munmap(reservation, padding_bytes);
    munmap(reservation + padding_bytes + length, huge_page_bytes - padding_bytes);
    return reservation + padding_bytes;
}

}  // namespace

BufferMapping::BufferMapping(const os::UniqueFd& file, uint64_t length_bytes, Mode mode)
    : data_(reserve_aligned_range(length_bytes)), size_(length_bytes) {
    try {
        map_or_throw(data_, size_, mode == Mode::read ? PROT_READ : PROT_READ | PROT_WRITE,
                     MAP_FIXED | (mode == Mode::view ? MAP_PRIVATE : MAP_SHARED), file.get());
    } catch (...) {
        munmap(data_, size_);
        throw;
    }
}

BufferMapping::~BufferMapping() {
    munmap(data_, size_);
}

void BufferMapping::remap_as_view(const os::UniqueFd& locked_file) {
    map_or_throw(data_, size_, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE, locked_file.get());
}

os::UniqueFd reopen_with_shared_lock(const os::UniqueFd& file, bool writable) {
    os::UniqueFd reopened =
        os::reopen_file(file.get(), writable ? O_RDWR : O_RDONLY, "open a buffer");
    check_syscall(TEMP_FAILURE_RETRY(flock(reopened.get(), LOCK_SH)), "lock a buffer");
    return reopened;
}

bool has_shared_lock(const os::UniqueFd& file) {
    return flock(file.get(), LOCK_EX | LOCK_NB) != 0 || flock(file.get(), LOCK_UN) != 0;
}

}  // namespace pinbell::tensor
