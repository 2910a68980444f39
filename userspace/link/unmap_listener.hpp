// Reports munmap, mremap, MAP_FIXED and brk to the region monitor in a process without the preload.
#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <span>

#include "os/thread.hpp"
#include "os/userfaultfd.hpp"

namespace pinbell::link {

/// The kernel blocks the unmapping thread until its event is read. The reader is therefore a
/// dedicated thread, which never frees memory.
class UnmapListener {
public:
    UnmapListener() = default;
    ~UnmapListener();
    UnmapListener(const UnmapListener&) = delete;
    UnmapListener& operator=(const UnmapListener&) = delete;

    static bool is_needed();

    /// Takes whole mappings, since splitting one would make the program's mremap() of it fail. Does
    /// nothing where the kernel forbids it. `unmap_count` was read before `mappings`.
    void watch_mappings(std::span<const os::AddressRange> mappings, uint64_t unmap_count);
    uint64_t get_unmap_count() const { return unmap_count_; }
    /// Whether watch_mappings() is known to be unnecessary for `range`.
    bool is_watching(os::AddressRange range);

private:
    void discard_stale_mappings();
    void start_thread();
    void read_events();

    std::mutex lock_;  // guards start_thread() and the recent mappings
    bool is_started_ = false;
    std::array<os::AddressRange, 16> recent_mappings_{};  // watched, as of recent_unmap_count_
    size_t next_recent_index_ = 0;
    uint64_t recent_unmap_count_ = 0;
    std::atomic<uint64_t> unmap_count_{0};
    os::Userfaultfd events_;
    os::Descriptor stop_;
    std::optional<os::Thread> thread_;
};

}  // namespace pinbell::link
