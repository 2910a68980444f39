// Copies that another process can cancel, even while the copying thread is stopped. Each store is
// the end of a restartable sequence (rseq(2)) that first checks a guard word, so a thread that was
// off its CPU when the word changed stores nothing more. Only x86-64 has an implementation.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <optional>

namespace pinbell::os {

/// In shared memory. Written by the copying thread, and read by read_stopped_progress().
struct CopyCheckpoint {
    uint64_t progress;
    /// The value that `progress` is about to get, if the thread is at this address and stack.
    uint64_t pending_progress;
    uint64_t commit_address;
    uint64_t stack_pointer;
};

/// False if the architecture, the kernel or glibc (before 2.35) does not provide it.
bool has_restartable_copy();

/// Requires has_restartable_copy(). The methods return false if `*guard` is not `expected_guard`.
class RestartableCopy {
public:
    RestartableCopy(const void* guard, uint32_t expected_guard, CopyCheckpoint& checkpoint);
    ~RestartableCopy();
    RestartableCopy(const RestartableCopy&) = delete;
    RestartableCopy& operator=(const RestartableCopy&) = delete;

    /// May store a byte several times, and in any order.
    bool copy_bytes(std::byte* destination, const std::byte* source, size_t length) const;
    /// Stores `length` bytes, which is 1, 2, 4 or 8, exactly once, and then records `progress`.
    bool commit_word(std::byte* destination, const std::byte* source, size_t length,
                     uint64_t progress) const;

private:
    template <class Word>
    bool commit_word(std::byte* destination, const std::byte* source, uint64_t progress) const;

    const uint32_t& guard_;
    const uint32_t expected_guard_;
    CopyCheckpoint& checkpoint_;
    uint64_t& active_sequence_;  // this thread's rseq_cs
};

/// Whether /proc shows this process the registers that read_stopped_progress() needs.
bool can_inspect_threads(pid_t pid);

/// Call after changing the guard word. Returns the final progress of the copy in process `pid`, or
/// no value if one of its threads is running or runnable.
std::optional<uint64_t> read_stopped_progress(pid_t pid, const volatile CopyCheckpoint& checkpoint);

}  // namespace pinbell::os
