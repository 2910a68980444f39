// Reservations of integers that other processes can query, and that the kernel releases on exit.
#pragma once

#include <cstdint>
#include <set>
#include <utility>

#include "os/descriptor.hpp"

namespace pinbell::os {

/// Shared OFD locks on single bytes of a file or directory. An offset may be acquired repeatedly.
class ByteLocks {
public:
    struct Range {
        uint64_t first;
        uint64_t count;
    };

    explicit ByteLocks(Descriptor file) : file_(std::move(file)) {}

    void acquire(uint64_t offset);
    void release(uint64_t offset);
    /// Acquires all the locks on `file`, which replaces the current file.
    void move_to_file(const Descriptor& file);

    /// Counts the acquisitions by this object in `range`.
    size_t count_local_locks(Range range) const;
    bool is_locked_by_others(Range range) const;

private:
    Descriptor file_;
    std::multiset<uint64_t> locked_offsets_;
};

}  // namespace pinbell::os
