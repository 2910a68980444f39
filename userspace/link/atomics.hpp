// Verbs atomics, implemented as CPU atomics on the target word by the requester or the responder.
#pragma once

#include <atomic>

#include "link/ring_layout.hpp"

namespace pinbell::link {

inline bool is_atomic_aligned(uint64_t address) {
    return address % sizeof(uint64_t) == 0;
}

/// Returns the word's old value.
inline uint64_t apply_atomic(RingOpcode opcode, std::byte* address, AtomicOperands operands) {
    const std::atomic_ref word(*reinterpret_cast<uint64_t*>(address));
    if (opcode == RingOpcode::fetch_add) return word.fetch_add(operands.compare_add);
    word.compare_exchange_strong(operands.compare_add, operands.swap);
    return operands.compare_add;
}

}  // namespace pinbell::link
