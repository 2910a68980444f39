// Detects a peer's exit: a robust futex, which the kernel marks when its owner thread ends. That
// precedes the teardown of the process's memory, and also happens on exec.
#pragma once

#include <linux/futex.h>

#include <array>
#include <atomic>
#include <cstdint>

namespace pinbell::os {

/// Resides in shared memory that peers read.
///
/// The last user of a dead process's mm tears it down, which takes 100 ms per GiB, and a peer
/// inside process_vm_writev() is such a user. So the futex heads a robust list of the maximum
/// length: while the exiting thread walks the remaining entries, that peer finishes its call, sees
/// the mark, and starts no other call.
class LivenessFutex {
public:
    // Pairs with the release in ~Owner(), or with the kernel's update.
    bool is_owner_alive() const {
        return (words_.front().value.load(std::memory_order_acquire) & FUTEX_TID_MASK) != 0;
    }

    /// Holds the futex until this object is destroyed or its thread ends. The thread must not use
    /// robust mutexes meanwhile.
    class Owner {
    public:
        explicit Owner(LivenessFutex& futex);
        ~Owner();
        Owner(const Owner&) = delete;
        Owner& operator=(const Owner&) = delete;

    private:
        LivenessFutex& futex_;
        std::array<robust_list, ROBUST_LIST_LIMIT> entries_;
        robust_list_head head_{};
    };

private:
    /// The kernel requires the same offset from every list entry to its futex word.
    struct alignas(sizeof(robust_list)) Word {
        std::atomic<uint32_t> value;
    };

    std::array<Word, ROBUST_LIST_LIMIT> words_;
};

}  // namespace pinbell::os
