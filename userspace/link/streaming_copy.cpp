#include "link/streaming_copy.hpp"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace pinbell::link {

#if defined(__x86_64__)

namespace {

constexpr size_t line_bytes = 64;

// Memory bandwidth is the bottleneck, so vectors wider than SSE2's would gain little.
void stream_line(std::byte* destination, const std::byte* source) {
#pragma GCC unroll 4
    for (size_t part = 0; part < line_bytes; part += sizeof(__m128i)) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(destination + part),
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + part)));
    }
}

}  // namespace

void copy_streaming(std::byte* destination, const std::byte* source, size_t length) {
    const auto address = reinterpret_cast<uintptr_t>(destination);
    const bool overlaps = address - reinterpret_cast<uintptr_t>(source) + length < 2 * length;
    if (overlaps) return static_cast<void>(std::memmove(destination, source, length));
    _mm_sfence();  // non-temporal stores are weakly ordered
    const size_t head = std::min(-address % line_bytes, length);
    std::memcpy(destination, source, head);
    // Two streams keep more DRAM banks busy than one.
    const size_t half = (length - head) / (2 * line_bytes) * line_bytes;
    for (size_t offset = head; offset < head + half; offset += line_bytes) {
        stream_line(destination + offset, source + offset);
        stream_line(destination + offset + half, source + offset + half);
    }
    const size_t done = head + 2 * half;
    std::memcpy(destination + done, source + done, length - done);
    _mm_sfence();
}

#else

// Arm cores detect streaming stores in hardware.
void copy_streaming(std::byte* destination, const std::byte* source, size_t length) {
    std::atomic_thread_fence(std::memory_order_release);
    std::memmove(destination, source, length);
}

#endif

}  // namespace pinbell::link
