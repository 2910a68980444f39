// Handle validation for every object that the application holds a pointer to: the verbs objects,
// the connection manager's, and the native API's.
//
// The objects live in type-stable storage: a slot is never returned to the allocator, and only ever
// holds objects of one type. A stale handle therefore points to readable memory with a cleared tag.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <span>
#include <utility>

#include "os/descriptor.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace pinbell::os {

#ifdef __SANITIZE_ADDRESS__
inline void poison_bytes(std::span<std::byte> bytes) {
    __asan_poison_memory_region(bytes.data(), bytes.size());
}
inline void unpoison_bytes(std::span<std::byte> bytes) {
    __asan_unpoison_memory_region(bytes.data(), bytes.size());
}
#else
inline void poison_bytes(std::span<std::byte>) {}
inline void unpoison_bytes(std::span<std::byte>) {}
#endif

/// Type-stable storage for `Object`. A released slot is quarantined until `quarantine_count` later
/// ones have been released, so storage exceeds the peak object count by a bounded amount.
/// ForkGuard is the lock, so a forked child finds the pool consistent.
template <class Object>
class SlotPool {
    struct Slot {
        alignas(Object) std::array<std::byte, sizeof(Object)> storage;
        Slot* next_free;
    };

public:
    static constexpr size_t quarantine_count =
        std::clamp<size_t>((512 << 10) / sizeof(Slot), 32, 1024);

    /// Throws std::bad_alloc.
    static void* allocate_slot() {
        for (;;) {
            size_t chunk_index = 0;
            {
                const ForkGuard guard;
                if (Slot* slot = try_take_slot()) return slot;
                chunk_index = chunk_count_;
            }
            add_chunk(chunk_index);
        }
    }

    /// The first `readable_bytes` stay accessible. AddressSanitizer reports accesses to the rest.
    static void release_slot(void* storage, size_t readable_bytes) noexcept {
        auto* slot = static_cast<Slot*>(storage);
        poison_bytes(std::span(slot->storage).subspan(readable_bytes));
        slot->next_free = nullptr;
        const ForkGuard guard;
        (free_count_++ == 0 ? oldest_free_ : newest_free_->next_free) = slot;
        newest_free_ = slot;
    }

    /// Whether `pointer` is a slot that has been allocated, now or earlier. Does not dereference
    /// it, and takes no lock.
    static bool contains(const void* pointer) {
        for (const Chunk& chunk : chunks_) {
            // Pairs with the release in try_take_slot().
            const size_t used_bytes = chunk.used_bytes.load(std::memory_order_acquire);
            if (used_bytes == 0) break;
            const uintptr_t offset =
                reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(chunk.slots);
            if (offset < used_bytes) [[likely]]
                return offset % sizeof(Slot) == 0;
        }
        return false;
    }

private:
    struct Chunk {
        Slot* slots;
        std::atomic<size_t> used_bytes;
    };

    /// Chunks double in size, which keeps contains() short.
    static constexpr size_t get_slot_count(size_t chunk_index) {
        return (quarantine_count / 4) << chunk_index;
    }

    static Slot* try_take_slot() {
        if (free_count_ > quarantine_count) {
            --free_count_;
            Slot* slot = std::exchange(oldest_free_, oldest_free_->next_free);
            unpoison_bytes(slot->storage);
            return slot;
        }
        if (chunk_count_ == 0) return nullptr;
        Chunk& chunk = chunks_[chunk_count_ - 1];
        const size_t index = chunk.used_bytes.load(std::memory_order_relaxed) / sizeof(Slot);
        if (index == get_slot_count(chunk_count_ - 1)) return nullptr;
        // Publishes `slots`; pairs with the acquire in contains().
        chunk.used_bytes.store((index + 1) * sizeof(Slot), std::memory_order_release);
        return &chunk.slots[index];
    }

    /// Allocates outside the lock, because an allocator's fork handler may run before ours.
    static void add_chunk(size_t chunk_index) {
        if (chunk_index == chunks_.size()) throw std::bad_alloc();
        auto slots = std::make_unique_for_overwrite<Slot[]>(get_slot_count(chunk_index));
        const ForkGuard guard;
        if (chunk_count_ == chunk_index) chunks_[chunk_count_++].slots = slots.release();
    }

    static inline constinit std::array<Chunk, 32> chunks_{};
    static inline constinit size_t chunk_count_ = 0;
    static inline constinit Slot* oldest_free_ = nullptr;
    static inline constinit Slot* newest_free_ = nullptr;
    static inline constinit size_t free_count_ = 0;
};

/// The first base class of `Object`. The application holds a pointer to the `Public` part, which
/// stays readable after destruction because rdma-core's inline functions dereference it.
///
/// Create an `Object` with `new` or std::make_unique: std::make_shared bypasses the pool. A class
/// derived from `Object` needs its own operator new and operator delete.
template <class Object, class Public>
class Handle : public Public {
public:
    Handle(const Handle&) = delete;
    Handle& operator=(const Handle&) = delete;

    static void* operator new(size_t length_bytes) {
        if (length_bytes > sizeof(Object)) throw std::bad_alloc();
        return SlotPool<Object>::allocate_slot();
    }
    static void operator delete(void* storage) {
        SlotPool<Object>::release_slot(storage, sizeof(Handle));
    }

    /// Whether `pointer` is or was an `Object`. It may have any value.
    static bool is_in_pool(const void* pointer) { return SlotPool<Object>::contains(pointer); }

    /// Returns null unless `handle`, which may have any value, is a usable `Object`.
    static Object* try_find(Public* handle) {
        auto* object = static_cast<Object*>(handle);
        return is_in_pool(handle) && object->is_usable() ? object : nullptr;
    }

    /// Whether this process created it and has not destroyed it. False for a bytewise copy.
    bool is_usable() const { return get_generation() == fork_generation; }
    /// Whether it was usable in an ancestor process at the time of fork().
    bool is_inherited() const { return get_generation() < fork_generation; }

protected:
    Handle() : Public{} {}
    ~Handle() { invalidate_handle(); }

    /// For an object that internal references keep alive after the application has destroyed it.
    void invalidate_handle() {
        // Volatile, so that the compiler keeps the store in a destructor.
        static_cast<volatile std::atomic<uintptr_t>&>(tag_).store(0, std::memory_order_relaxed);
    }

private:
    /// Wraps around to a value above every fork generation once the tag is cleared.
    uintptr_t get_generation() const {
        return tag_.load(std::memory_order_relaxed) - reinterpret_cast<uintptr_t>(this);
    }

    std::atomic<uintptr_t> tag_ = reinterpret_cast<uintptr_t>(this) + fork_generation;
};

}  // namespace pinbell::os
