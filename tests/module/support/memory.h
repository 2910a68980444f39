// RAII owners of descriptors and mappings.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <utility>

#include "harness/check.h"

inline const std::size_t page_bytes = static_cast<std::size_t>(getpagesize());
inline constexpr std::size_t mib = std::size_t{1} << 20;
inline const std::size_t page_table_span_bytes =
    page_bytes * (page_bytes / sizeof(void*));  // also a huge page
inline constexpr int read_write = PROT_READ | PROT_WRITE;

class Descriptor {
public:
    // Fails the test if `number` is the result of a failed call.
    explicit Descriptor(int number, harness::SourceLocation location = harness::SourceLocation());
    Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
    ~Descriptor() { close(); }

    [[nodiscard]] int get() const { return number_; }
    void close();

private:
    int number_;
};

class Mapping {
public:
    // Untouched, private, anonymous memory.
    explicit Mapping(std::size_t size_bytes, int protection = read_write);
    Mapping(int descriptor, std::uint64_t offset, std::size_t size_bytes,
            int protection = read_write, int flags = MAP_SHARED);
    Mapping(Mapping&& other) noexcept : data_(other.data_), size_(std::exchange(other.size_, 0)) {}
    ~Mapping() { unmap(); }

    [[nodiscard]] char* data() const { return data_; }
    [[nodiscard]] std::size_t size() const { return size_; }
    // Volatile: another process or the kernel may change any byte.
    volatile char& operator[](std::size_t index) const { return data_[index]; }

    void fill(char value) const;
    [[nodiscard]] std::size_t count(char value) const;
    void unmap();
    // Unmaps all but the first `size_bytes` that begin at a multiple of `alignment`.
    void trim(std::size_t size_bytes, std::size_t alignment);

private:
    char* data_;
    std::size_t size_;
};

Mapping make_filled_memory(std::size_t size_bytes, char value);
// Private memory that is aligned for transparent huge pages, and uses them if available.
Mapping make_transparent_huge_memory(std::size_t size_bytes, char value);
Descriptor create_memory_file(std::size_t size_bytes);
bool is_mapped(const void* address);
