#include "os/mapping.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <format>

#include "os/memfd.hpp"
#include "os/unique_fd.hpp"

namespace pinbell::os {
namespace {

bool is_on_tmpfs(int file) {
    struct statfs file_system{};
    return fstatfs(file, &file_system) == 0 && file_system.f_type == TMPFS_MAGIC;
}

/// After mlockall(MCL_FUTURE), a new mapping is populated and counts against RLIMIT_MEMLOCK.
/// Mapping one page, unlocking it and growing it with mremap() avoids both, so a sparse file stays
/// sparse.
void* map_unlocked(int flags, int file, uint64_t length_bytes, int access, off_t offset) {
    const auto map = [&](uint64_t length) {
        return mmap(nullptr, length, access, flags | MAP_NORESERVE, file, offset);
    };
    if (length_bytes <= get_page_bytes() || ((flags & MAP_ANONYMOUS) == 0 && !is_on_tmpfs(file)))
        return map(length_bytes);
    if (void* page = map(get_page_bytes()); page != MAP_FAILED) {
        munlock(page, get_page_bytes());
        void* address = mremap(page, get_page_bytes(), length_bytes, MREMAP_MAYMOVE);
        if (address != MAP_FAILED) return address;
        munmap(page, get_page_bytes());
    }
    return map(length_bytes);
}

}  // namespace

Mapping::Mapping(const Descriptor& file, uint64_t length_bytes, Protection protection,
                 uint64_t offset)
    : size_(length_bytes) {
    const int access = protection == Protection::read ? PROT_READ : PROT_READ | PROT_WRITE;
    const ForkGuard guard;
    void* address = map_unlocked(MAP_SHARED, file.get(), size_, access, static_cast<off_t>(offset));
    if (rlimit limit{}; address == MAP_FAILED && errno == ENOMEM &&
                        getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
        throw_error(ErrorCause::address_space_limit, ENOMEM,
                    "mapping {} bytes of address space exceeds the limit; raise `ulimit -v`",
                    size_);
    if (address == MAP_FAILED) throw_errno(std::format("map {} bytes of shared memory", size_));
    data_ = static_cast<std::byte*>(address);
    madvise(data_, size_, MADV_DONTFORK);
    madvise(data_, size_, MADV_DONTDUMP);
}

Mapping::~Mapping() {
    if (data_) munmap(data_, size_);
}

void Mapping::keep_on_fork() const {
    check_syscall(madvise(data_, size_, MADV_DOFORK), "let child processes inherit a mapping");
}

void Mapping::replace_with_scratch() const {
    // If this fails the old mapping stays, which only delays freeing the file.
    void* scratch = map_unlocked(MAP_PRIVATE | MAP_ANONYMOUS, -1, size_, PROT_READ | PROT_WRITE, 0);
    if (scratch != MAP_FAILED &&
        mremap(scratch, size_, size_, MREMAP_MAYMOVE | MREMAP_FIXED, data_) == MAP_FAILED)
        munmap(scratch, size_);
}

void Mapping::discard_pages(uint64_t offset, uint64_t length_bytes) const {
    munlock(data_ + offset, length_bytes);  // MADV_REMOVE fails on locked pages
    check_syscall(madvise(data_ + offset, length_bytes, MADV_REMOVE), "free shared memory");
}

Descriptor create_memory_file(const char* name, uint64_t length_bytes) {
    Descriptor file = Descriptor::create("create shared memory", [&] {
        return memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    });
    set_sealed_size(file.get(), length_bytes);
    return file;
}

void seal_against_writers(const Descriptor& file) {
    check_syscall(fcntl(file.get(), F_ADD_SEALS, F_SEAL_FUTURE_WRITE | F_SEAL_SEAL),
                  "seal shared memory");
}

bool has_shrink_seal(const Descriptor& file) {
    const int seals = fcntl(file.get(), F_GET_SEALS);
    return seals >= 0 && (seals & F_SEAL_SHRINK) != 0;
}

uint64_t get_file_bytes(const Descriptor& file) {
    struct stat status{};
    check_syscall(fstat(file.get(), &status), "get the size of shared memory");
    return status.st_size;
}

int reopen_for_program(const Descriptor& file) {
    return reopen_file(file.get(), O_RDONLY, "reopen the file").release();
}

Mapping map_sealed_file(const Descriptor& file, uint64_t length_bytes, Protection protection) {
    if (!has_shrink_seal(file) || get_file_bytes(file) < length_bytes) {
        throw_error(EPROTO,
                    "the peer's shared memory is unsealed or too small; expected F_SEAL_SHRINK and "
                    "at least {} bytes",
                    length_bytes);
    }
    return {file, length_bytes, protection};
}

}  // namespace pinbell::os
