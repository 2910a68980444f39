// Unpredictable values from the kernel's random number generator.
#pragma once

#include <sys/random.h>

#include <cstddef>
#include <cstdint>
#include <format>
#include <span>
#include <string>

#include "os/error.hpp"

namespace pinbell::os {

/// `buffer` holds at most 256 bytes.
inline void fill_random_bytes(std::span<std::byte> buffer) {
    check_syscall(getentropy(buffer.data(), buffer.size()), "get random bytes");
}

inline uint64_t get_random_bits() {
    uint64_t bits = 0;
    fill_random_bytes(std::as_writable_bytes(std::span(&bits, 1)));
    return bits;
}

/// Returns 128 random bits as 32 hexadecimal digits.
inline std::string generate_random_token() {
    return std::format("{:016x}{:016x}", get_random_bits(), get_random_bits());
}

}  // namespace pinbell::os
