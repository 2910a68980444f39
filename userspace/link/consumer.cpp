#include "link/consumer.hpp"

#include <bit>

#include "link/ordered_copy.hpp"

namespace pinbell::link {

// Stores in the order of copy_in_order(). Each flag is a checkpoint, so that whichever side
// continues an interrupted copy stores no flag a second time.
bool Consumer::store_queued_write(std::byte* destination, const std::byte* payload,
                                  uint32_t length) {
    if (!os::has_restartable_copy()) [[unlikely]]
        return copy_in_order(destination, payload, length), true;
    DeliveryLock& lock = ring_.delivery_lock;
    const uint32_t slot_index = head_.load(std::memory_order_relaxed).slots;
    const uint32_t start =
        DeliveryLock::decode_progress(lock.get_checkpoint().progress, slot_index, length);
    const os::RestartableCopy copy = lock.begin_copy(producer_state_);
    bool is_stored = true;
    for_each_ordered_chunk(length - start, [&](size_t offset, size_t bytes) {
        offset += start;
        if (bytes > flag_bytes) {
            is_stored = is_stored && copy.copy_bytes(destination + offset, payload + offset, bytes);
            return;
        }
        while (is_stored && bytes != 0) {
            const size_t width = std::bit_floor(bytes);
            is_stored = copy.commit_word(destination + offset, payload + offset, width,
                                         DeliveryLock::encode_progress(slot_index, offset + width));
            offset += width;
            bytes -= width;
        }
    });
    return is_stored;
}

}  // namespace pinbell::link
