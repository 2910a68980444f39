// CPU access to dma-bufs.
#pragma once

#include <cstddef>
#include <cstdint>

#include "os/mapping.hpp"

namespace pinbell::os {

class DmaBuffer {
public:
    /// Maps `length_bytes` at `offset`, and keeps a duplicate of `dmabuf_fd`.
    DmaBuffer(int dmabuf_fd, uint64_t offset, uint64_t length_bytes, Protection protection);

    int get_descriptor() const { return descriptor_.get(); }
    std::byte* data() const { return pages_.data() + offset_in_page_; }

private:
    Descriptor descriptor_;
    Mapping pages_;
    uint64_t offset_in_page_;
};

/// These bracket each CPU access. begin_cpu_access() waits for the devices that use the buffer.
[[gnu::cold, gnu::noinline]] void begin_cpu_access(int dmabuf_fd, bool is_write) noexcept;
[[gnu::cold, gnu::noinline]] void end_cpu_access(int dmabuf_fd, bool is_write) noexcept;

}  // namespace pinbell::os
