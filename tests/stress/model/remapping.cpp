#include "stress/model/remapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "verbs/fixture/device.h"

namespace sanity::model {
namespace {

constexpr int read_write = PROT_READ | PROT_WRITE;

void* map_pages(void* address, std::size_t size, int placement) {
    const int file = settings.memory == MemoryKind::memfd ? create_sealed_memfd(size) : -1;
    const int sharing = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    // `file` stays open, because the library finds a mapping's file among the descriptors.
    static int previous_file = -1;
    if (previous_file >= 0) CHECK_OK(close(previous_file));
    previous_file = file;
    return CHECK_OK(mmap(address, size, read_write, sharing | placement, file, 0));
}

}  // namespace

void replace_pages(Span memory, Remapping method) {
    const std::vector<std::uint8_t> contents(memory.bytes, memory.bytes + memory.size);
    if (method == Remapping::move_over) {
        CHECK_OK(mremap(map_pages(nullptr, memory.size, 0), memory.size, memory.size,
                        MREMAP_MAYMOVE | MREMAP_FIXED, memory.bytes));
    } else {
        // Unmap only one page, which is too small for another thread's mapping to take.
        if (method == Remapping::unmap_first) CHECK_OK(munmap(memory.bytes + getpagesize(), 1));
        map_pages(memory.bytes, memory.size, MAP_FIXED);
    }
    std::ranges::copy(contents, memory.bytes);
}

void protect_and_restore(Span range, int protection) {
    if (is_linux_older_than(5, 19) && are_pages_pinned()) return;  // it would copy the pinned pages
    const std::size_t offset = range.address % getpagesize();
    CHECK_OK(mprotect(range.bytes - offset, range.size + offset, protection));
    CHECK_OK(mprotect(range.bytes - offset, range.size + offset, read_write));
}

bool are_pages_pinned() {
    return !is_pinbell_device() || settings.memory == MemoryKind::memfd ||
           access("/dev/pinbell", F_OK) == 0;
}

}  // namespace sanity::model
