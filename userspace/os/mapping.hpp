// Shared mappings, and the sealed memory files behind them.
#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <utility>

#include "os/descriptor.hpp"

namespace pinbell::os {

inline uint64_t get_page_bytes() {
#if defined(__x86_64__)
    return 4096;
#else
    return getpagesize();
#endif
}

constexpr uint64_t round_down(uint64_t value, uint64_t power_of_two) {
    return value & ~(power_of_two - 1);
}

constexpr uint64_t round_up(uint64_t value, uint64_t power_of_two) {
    return round_down(value + power_of_two - 1, power_of_two);
}

/// Verbs carries addresses as integers.
inline std::byte* to_pointer(uint64_t address) {
    return reinterpret_cast<std::byte*>(address);
}

enum class Protection { read, read_write };

/// A MAP_SHARED mapping that is excluded from core dumps and, by default, from forked children.
class Mapping {
public:
    Mapping(const Descriptor& file, uint64_t length_bytes, Protection protection,
            uint64_t offset = 0);
    Mapping(Mapping&& other) noexcept
        : data_(std::exchange(other.data_, nullptr)), size_(other.size_) {}
    Mapping& operator=(Mapping&&) = delete;
    ~Mapping();

    /// Lets forked children inherit it, like the program's own memory.
    void keep_on_fork() const;
    /// Replaces the file with anonymous memory, so that the addresses stay valid.
    void replace_with_scratch() const;
    /// Frees the range's pages, which then read as zero in every mapping.
    void discard_pages(uint64_t offset, uint64_t length_bytes) const;

    std::byte* data() const { return data_; }
    uint64_t size() const { return size_; }
    template <class Layout>
    Layout* as() const {
        return reinterpret_cast<Layout*>(data_);
    }

private:
    std::byte* data_;
    uint64_t size_;
};

/// create_sealed_memfd(), for a file that forked children must not inherit.
Descriptor create_memory_file(const char* name, uint64_t length_bytes);

/// Afterwards only existing mappings can write to `file`.
void seal_against_writers(const Descriptor& file);

/// Whether a mapping of the file is safe from truncation.
bool has_shrink_seal(const Descriptor& file);

uint64_t get_file_bytes(const Descriptor& file);

/// Returns a read-only descriptor with its own offset and locks, which the program owns.
int reopen_for_program(const Descriptor& file);

/// Maps a peer's file. Throws EPROTO unless its size and seals rule out SIGBUS.
Mapping map_sealed_file(const Descriptor& file, uint64_t length_bytes, Protection protection);

}  // namespace pinbell::os
