// A registered buffer of one version. Each has its own memfd, so that a view can outlive the
// server.
#pragma once

#include "tensor/slices/buffer_mapping.hpp"
#include "tensor/slices/protocol.hpp"

namespace pinbell::tensor {

class Buffer {
public:
    Buffer(std::shared_ptr<const Device> device, uint64_t id, uint64_t length_bytes);
    /// Frees the pages even if idle clients still map them, unless a view holds a shared lock.
    ~Buffer();

    /// Whether the buffer holds `length_bytes`, and is at most twice the size of a new one.
    bool can_reuse_for(uint64_t length_bytes) const;
    bool is_on_device(const Device& device) const { return device_.get() == &device; }
    BufferDescriptor get_descriptor() const { return {id_, region_.record()}; }
    const os::UniqueFd& get_file() const { return file_; }
    std::span<std::byte> get_bytes() const { return {mapping_.data(), mapping_.size()}; }

private:
    const std::shared_ptr<const Device> device_;
    const uint64_t id_;
    const os::UniqueFd file_;
    const BufferMapping mapping_;
    Region region_;
};

}  // namespace pinbell::tensor
