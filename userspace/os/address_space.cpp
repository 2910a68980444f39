#include "os/address_space.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <format>
#include <fstream>
#include <ranges>

#include "os/mapping.hpp"
#include "os/record_locks.hpp"
#include "os/unique_fd.hpp"

namespace pinbell::os {
namespace {

constexpr const char* device_memory_remedy = "; register device memory through its dma-buf";

/// Calls madvise() with MADV_POPULATE_READ or MADV_POPULATE_WRITE, which older headers lack.
bool try_populate(uint64_t address, uint64_t length_bytes, bool writable) {
    constexpr int populate_read = 22;
    constexpr int populate_write = 23;
    const uint64_t start = round_down(address, get_page_bytes());
    return madvise(to_pointer(start), address + length_bytes - start,
                   writable ? populate_write : populate_read) == 0;
}

void populate_pages(uint64_t address, uint64_t length_bytes, bool writable) {
    if (try_populate(address, length_bytes, writable)) return;
    if (errno != EINVAL) throw_errno(std::format("fault in the memory at {:#x}", address));
    // Kernels before 5.14 reject this advice even for an empty range.
    if (try_populate(0, 0, writable))
        throw_error(EFAULT, "the memory at {:#x} is device memory{}", address,
                    device_memory_remedy);
}

bool is_same_file(const std::string& path, const FileIdentity& identity) {
    struct stat status{};
    return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
           FileIdentity{status.st_dev, status.st_ino} == identity;
}

/// F_GET_SEALS comes first: it fails on other file systems, where fstat() could block.
bool is_memory_file_descriptor(int descriptor, const FileIdentity& identity) {
    struct stat status{};
    return fcntl(descriptor, F_GET_SEALS) >= 0 && fstat(descriptor, &status) == 0 &&
           FileIdentity{status.st_dev, status.st_ino} == identity;
}

int get_descriptor_table_size() {
    std::ifstream status("/proc/thread-self/status");
    if (!status) throw_errno("read /proc/self/status");
    status.exceptions(std::ios::badbit);
    int size = 0;
    for (std::string word; status >> word && word != "FDSize:";) continue;
    status >> size;
    return size;
}

/// Returns the program's descriptor for `file`, or -1. A memfd or an unlinked file can be opened
/// only through one.
int find_program_descriptor(const SharedFile& file) {
    for (const char* anonymous_name : {"/dev/zero ", "/SYSV", "/anon_hugepage "}) {
        if (file.path.starts_with(anonymous_name)) return -1;
    }
    static constinit std::array<std::atomic<int>, 64> hints{};  // by inode number
    std::atomic<int>& hint = hints[file.identity.inode % hints.size()];
    if (const int descriptor = hint; is_memory_file_descriptor(descriptor, file.identity))
        return descriptor;
    for (const int descriptor : std::views::iota(0, get_descriptor_table_size())) {
        if (is_memory_file_descriptor(descriptor, file.identity)) return hint = descriptor;
    }
    return -1;
}

bool is_on_memory_file_system(const std::string& path) {
    struct statfs file_system{};
    return statfs(path.c_str(), &file_system) == 0 &&
           (file_system.f_type == TMPFS_MAGIC || file_system.f_type == HUGETLBFS_MAGIC);
}

}  // namespace

MemoryInfo inspect_memory(uint64_t address, uint64_t length_bytes, bool writable) {
    MemoryInfo memory;
    auto& file = memory.file;
    uint64_t next_address = address;
    const bool has_maps = for_each_vma(address, [&](Vma& vma) {
        if (vma.start > next_address) return false;
        if (!vma.is_readable || (writable && !vma.is_writable)) {
            // A GPU pointer refers to a PROT_NONE reservation.
            throw_error(EFAULT, "the memory at {:#x} is not {}{}", next_address,
                        writable ? "writable" : "readable",
                        vma.is_readable || vma.is_writable ? "" : device_memory_remedy);
        }
        vma.file.offset += address - vma.start;  // the file offset that `address` would have
        if (next_address == address) file = vma.file;
        if (file && (!vma.is_shared || vma.file.identity != file->identity ||
                     vma.file.offset != file->offset)) {
            file.reset();
        }
        memory.mappings.push_back({vma.start, vma.end});
        next_address = vma.end;
        return next_address - address < length_bytes;
    });
    if (!has_maps) {
        memory.mappings = {{round_down(address, get_page_bytes()),
                            round_up(address + length_bytes, get_page_bytes())}};
    } else if (next_address - address < length_bytes) {
        throw_error(EFAULT, "nothing is mapped at {:#x}", next_address);
    }
    populate_pages(address, length_bytes, writable);
    return memory;
}

bool try_populate_private_memory(uint64_t address, uint64_t length_bytes, bool writable) {
    constexpr uint64_t present_bit = 1ULL << 63;
    constexpr uint64_t file_or_shared_bit = 1ULL << 61;
    if (!try_populate(address, length_bytes, writable)) return false;
    const auto pagemap = Descriptor::try_create(
        [] { return open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC); });
    uint64_t entry = 0;
    const auto offset = static_cast<off_t>(address / get_page_bytes() * sizeof entry);
    return pread(pagemap.get(), &entry, sizeof entry, offset) == sizeof entry &&
           (entry & (present_bit | file_or_shared_bit)) == present_bit;
}

AddressRange find_file_mapping(uint64_t address) {
    AddressRange range{address, address};
    std::optional<FileIdentity> identity;
    for_each_vma(address, [&](const Vma& vma) {
        if (vma.start > range.end || vma.file.identity != identity.value_or(vma.file.identity))
            return false;
        identity = vma.file.identity;
        range.end = vma.end;
        return true;
    });
    return range;
}

void lock_program_mappings(bool on_fault) {
    std::vector<AddressRange> ranges;  // collected first: mlock merges and splits VMAs
    const bool has_maps = for_each_vma(0, [&](const Vma& vma) {
        if (!vma.file.path.starts_with("/memfd:pinbell-") && vma.file.path != "[vsyscall]")
            ranges.push_back({vma.start, vma.end});
        return true;
    });
    if (!has_maps)
        throw_error(ErrorCause::proc_not_mounted, ENOMEM,
                    "cannot list the mappings to lock, since /proc is not mounted");
    for (const auto [start, end] : ranges) {
        // As in mlockall(), only RLIMIT_MEMLOCK is an error; a page that cannot be faulted in is
        // not.
        if (mlock2(to_pointer(start), end - start, MLOCK_ONFAULT) < 0) {
            const int error = errno;
            // msync() fails if the range has since been unmapped, or is locked after all.
            if (msync(to_pointer(start), end - start, MS_ASYNC | MS_INVALIDATE) < 0) continue;
            throw_error(
                error, "locking the {} bytes at {:#x} exceeds the memlock limit; raise `ulimit -l`",
                end - start, start);
        }
        if (!on_fault) mlock(to_pointer(start), end - start);
    }
}

// Closing any descriptor of a file releases the process's POSIX record locks on it, so the file is
// opened only after the other checks have passed.
Descriptor reopen_memory_file(const SharedFile& file, bool writable, bool needs_seal) {
    const bool is_unlinked = file.path.ends_with(" (deleted)");
    const int program_fd = is_unlinked ? find_program_descriptor(file) : -1;
    const std::string path = is_unlinked ? get_proc_fd_path(program_fd) : file.path;
    if (!is_on_memory_file_system(path) || !is_same_file(path, file.identity))
        throw_error(ENOENT,
                    "the backing file is not on tmpfs or hugetlbfs, or is unlinked and has no open "
                    "descriptor");
    if (const int seals = fcntl(program_fd, F_GET_SEALS);
        needs_seal && (seals < 0 || (seals & F_SEAL_SHRINK) == 0))
        throw_error(
            EPERM,
            "the backing file could be truncated (add F_SEAL_SHRINK, or set PINBELL_MAP_FILES=1)");

    Descriptor opened;
    if (!is_close_deferred(file.identity.device, file.identity.inode)) {
        opened = Descriptor::create("open the backing file", [&] {
            return open(path.c_str(), (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC);
        });
        opened.preserve_record_locks();
    }
    if (!opened || has_record_locks(opened.get()))
        throw_error(EBUSY, "the backing file has POSIX record locks");
    if (!is_same_file(get_proc_fd_path(opened.get()), file.identity))
        throw_error(ENOENT, "the backing file has been replaced");
    return opened;
}

}  // namespace pinbell::os
