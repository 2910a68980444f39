#include "module/support/memory.h"

#include <algorithm>
#include <cstring>

Descriptor::Descriptor(int number, harness::SourceLocation location) : number_(number) {
    if (number < 0)
        harness::fail_test(location, "cannot create a descriptor: %s", std::strerror(errno));
}

void Descriptor::close() {
    if (number_ >= 0) ::close(std::exchange(number_, -1));
}

Mapping::Mapping(std::size_t size_bytes, int protection)
    : Mapping(-1, 0, size_bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE) {}

Mapping::Mapping(int descriptor, std::uint64_t offset, std::size_t size_bytes, int protection,
                 int flags)
    : data_(static_cast<char*>(CHECK_OK(
          mmap(nullptr, size_bytes, protection, flags, descriptor, static_cast<off_t>(offset))))),
      size_(size_bytes) {}

void Mapping::fill(char value) const {
    std::memset(data_, value, size_);
}

std::size_t Mapping::count(char value) const {
    return static_cast<std::size_t>(std::count(data_, data_ + size_, value));
}

void Mapping::unmap() {
    if (size_ != 0) munmap(data_, std::exchange(size_, 0));
}

void Mapping::trim(std::size_t size_bytes, std::size_t alignment) {
    const std::size_t leading_bytes = -reinterpret_cast<std::uintptr_t>(data_) % alignment;
    munmap(data_, leading_bytes);
    munmap(data_ + leading_bytes + size_bytes, size_ - leading_bytes - size_bytes);
    data_ += leading_bytes;
    size_ = size_bytes;
}

Mapping make_transparent_huge_memory(std::size_t size_bytes, char value) {
    Mapping memory(size_bytes + page_table_span_bytes);
    memory.trim(size_bytes, page_table_span_bytes);
    CHECK_OK(madvise(memory.data(), size_bytes, MADV_HUGEPAGE));
    memory.fill(value);
    return memory;
}

Mapping make_filled_memory(std::size_t size_bytes, char value) {
    Mapping memory(size_bytes);
    memory.fill(value);
    return memory;
}

Descriptor create_memory_file(std::size_t size_bytes) {
    Descriptor file(memfd_create("test", MFD_CLOEXEC));
    CHECK_OK(ftruncate(file.get(), static_cast<off_t>(size_bytes)));
    return file;
}

bool is_mapped(const void* address) {
    unsigned char resident = 0;
    return mincore(const_cast<void*>(address), page_bytes, &resident) == 0;
}
