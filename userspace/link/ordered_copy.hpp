// Copies with an adapter's store order. Programs poll the last bytes of an RDMA WRITE, or the last
// 8 bytes of each 64-byte record, and then reuse the memory; memcpy may reorder and repeat stores.
#pragma once

#include <sys/uio.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace pinbell::link {

constexpr size_t record_bytes = 64;
constexpr size_t flag_bytes = 8;
/// Up to this length each record's flag is stored after its record. Above it, only the final flag
/// is ordered.
constexpr size_t max_record_ordered_bytes = 1024;

/// Calls `visit(offset, length)` for each chunk of a write, in the required store order.
template <class Visit>
[[gnu::always_inline]] inline void for_each_ordered_chunk(size_t length, Visit&& visit) {
    size_t done_bytes = 0;
    if (length <= max_record_ordered_bytes) {
        for (; length - done_bytes >= record_bytes + flag_bytes; done_bytes += record_bytes) {
            visit(done_bytes, record_bytes - flag_bytes);
            visit(done_bytes + record_bytes - flag_bytes, flag_bytes);
        }
    }
    if (length < flag_bytes) return visit(0, length);
    if (length - done_bytes > flag_bytes) visit(done_bytes, length - done_bytes - flag_bytes);
    visit(length - flag_bytes, flag_bytes);
}

/// Copies fewer than 64 bytes in ascending order, storing each byte once, without a call.
[[gnu::always_inline]] inline void copy_short(std::byte* destination, const std::byte* source,
                                              size_t length) {
#pragma GCC unroll 6
    for (size_t width = 32; width != 0; width /= 2) {
        if ((length & width) == 0) continue;
        std::atomic_thread_fence(std::memory_order_release);
        std::memcpy(destination, source, width);
        destination += width;
        source += width;
    }
}

/// The fences pair with the reader's acquire after it has seen a flag.
inline void copy_in_order(std::byte* destination, const std::byte* source, size_t length) {
    for_each_ordered_chunk(length, [&](size_t offset, size_t bytes) __attribute__((always_inline)) {
        if (bytes < record_bytes) return copy_short(destination + offset, source + offset, bytes);
        std::atomic_thread_fence(std::memory_order_release);
        std::memmove(destination + offset, source + offset,
                     bytes);  // a process may write to itself
    });
}

/// The chunks of a write as iovecs, for a system call that copies them in order.
class OrderedSegments {
public:
    static constexpr size_t capacity = 2 * max_record_ordered_bytes / record_bytes;

    explicit OrderedSegments(std::span<std::byte> bytes) {
        for_each_ordered_chunk(bytes.size(), [&](size_t offset, size_t length) {
            segments_[count_++] = {bytes.data() + offset, length};
        });
    }

    std::span<const iovec> get_segments() const { return {segments_.data(), count_}; }

private:
    std::array<iovec, capacity> segments_;
    size_t count_ = 0;
};

/// Returns the next chunk's length: at most `limit`, and never splitting the final flag.
inline size_t get_chunk_length(size_t remaining, size_t limit) {
    if (remaining <= limit) return remaining;
    return remaining - limit < flag_bytes ? limit - record_bytes : limit;
}

}  // namespace pinbell::link
