// Force-included before the library's sources, to redirect their atomics and fences to the
// explorer.
#pragma once

// Headers that need the real atomics must precede the macros below.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <format>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "ordering/explorer.h"

// A replacement for std::atomic, for any type.
// NOLINTBEGIN(bugprone-std-namespace-modification,bugprone-sizeof-expression)
namespace std {

// Stores only the index of its cell, so zeroed memory is a valid atomic and all mappings agree.
template <class T>
class alignas(sizeof(T)) explored_atomic {
public:
    static constexpr bool is_always_lock_free = true;
    using Function = const char*;

    explored_atomic() = default;
    explored_atomic(T value) {
        if (to_bits(value) != 0) store(value, memory_order_relaxed);
    }

    T load(memory_order order = memory_order_seq_cst,
           Function caller = __builtin_FUNCTION()) const {
        return from_bits(explorer::load(cell_, {order, caller}));
    }
    void store(T desired, memory_order order = memory_order_seq_cst,
               Function caller = __builtin_FUNCTION()) {
        explorer::update_cell(get_cell(), explorer::UpdateKind::store, to_bits(desired),
                              {order, caller});
    }
    T exchange(T desired, memory_order order = memory_order_seq_cst,
               Function caller = __builtin_FUNCTION()) {
        return from_bits(explorer::update_cell(get_cell(), explorer::UpdateKind::exchange,
                                               to_bits(desired), {order, caller}));
    }
    T fetch_add(T addend, memory_order order = memory_order_seq_cst,
                Function caller = __builtin_FUNCTION()) {
        return from_bits(explorer::update_cell(get_cell(), explorer::UpdateKind::add,
                                               to_bits(addend), {order, caller}));
    }
    bool compare_exchange_strong(T& expected, T desired, Function caller = __builtin_FUNCTION()) {
        uint64_t found = to_bits(expected);
        const bool swapped = explorer::compare_exchange(get_cell(), found, to_bits(desired),
                                                        {memory_order_seq_cst, caller});
        expected = from_bits(found);
        return swapped;
    }

    operator T() const { return load(); }
    explored_atomic& operator=(T desired) {
        store(desired);
        return *this;
    }
    void operator++() { fetch_add(1); }

private:
    explorer::Cell get_cell() { return cell_ != 0 ? cell_ : cell_ = explorer::allocate_cell(); }

    static uint64_t to_bits(T source) {
        uint64_t raw = 0;
        memcpy(&raw, &source, sizeof(T));
        return raw;
    }
    static T from_bits(uint64_t raw) {
        T result{};
        memcpy(static_cast<void*>(&result), &raw, sizeof(T));
        return result;
    }

    explorer::Cell cell_ = 0;
};

inline void explored_fence(memory_order order, const char* caller = __builtin_FUNCTION()) {
    explorer::fence({order, caller});
}

}  // namespace std
// NOLINTEND(bugprone-std-namespace-modification,bugprone-sizeof-expression)

#define atomic explored_atomic
#define atomic_thread_fence explored_fence
