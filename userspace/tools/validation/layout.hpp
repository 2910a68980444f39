#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "host/size.hpp"

namespace pinbell::validation {

inline constexpr size_t cache_line_bytes = 64;

// The layout of messages in a buffer: a ring of slots, so that one can be read while the next
// arrives. Every slot has the same alignment, and is followed by guard bytes.
struct Layout {
    size_t message_bytes = 0;
    size_t offset_bytes = 0;

    size_t get_slot_count() const {
        return std::clamp<size_t>(256 * host::KiB / message_bytes, 2, 32);
    }
    size_t get_stride_bytes() const {
        return (message_bytes / cache_line_bytes + 2) * cache_line_bytes;
    }
    size_t get_slot_offset(size_t slot) const { return offset_bytes + slot * get_stride_bytes(); }
    size_t get_total_bytes() const { return get_slot_offset(get_slot_count()); }
};

// Cycles through the first `count` slots, without a division for each message.
class SlotCursor {
public:
    explicit SlotCursor(size_t count) : count_(count) {}

    size_t next_slot() {
        const size_t slot = slot_;
        slot_ = slot + 1 == count_ ? 0 : slot + 1;
        return slot;
    }

private:
    size_t count_;
    size_t slot_ = 0;
};

}  // namespace pinbell::validation
