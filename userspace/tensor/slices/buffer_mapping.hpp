// Huge-page-aligned mappings of a buffer's memfd, and the flock that marks the buffer as in use.
#pragma once

#include <cstddef>
#include <cstdint>

#include "os/unique_fd.hpp"

namespace pinbell::tensor {

class BufferMapping {
public:
    enum class Mode {
        read,
        write,
        /// Copy-on-write. The file must come from reopen_with_shared_lock(); the mapping keeps the
        /// lock.
        view,
    };

    BufferMapping(const os::UniqueFd& file, uint64_t length_bytes, Mode mode);
    ~BufferMapping();
    BufferMapping(const BufferMapping&) = delete;
    BufferMapping& operator=(const BufferMapping&) = delete;

    std::byte* data() const { return data_; }
    uint64_t size() const { return size_; }
    /// Replaces the mapping by a view at the same address.
    void remap_as_view(const os::UniqueFd& locked_file);

private:
    std::byte* data_;
    uint64_t size_;
};

/// Opens a new file description with a shared flock. The kernel releases the lock when the last
/// mapping of that description is gone, in any process, even after a crash.
os::UniqueFd reopen_with_shared_lock(const os::UniqueFd& file, bool writable = false);
bool has_shared_lock(const os::UniqueFd& file);

}  // namespace pinbell::tensor
