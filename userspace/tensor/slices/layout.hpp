// The layout of a version's two buffers: the tensor data and the index.
#pragma once

#include "tensor/slices/protocol.hpp"

namespace pinbell::tensor {

struct Layout {
    /// Tied tensors share one offset.
    explicit Layout(const Tensors& tensors);
    explicit Layout(const Specs& specs);

    /// `tensors` must be those passed to the constructor.
    void fill(std::span<std::byte> buffer, const Tensors& tensors) const;
    Tensors make_tensors(std::span<const std::byte> buffer, const Tensor::Owner& owner) const;

    TensorIndex tensor_index;
    uint64_t size_bytes = 0;

private:
    void add_tensor(const std::string& name, const Spec& spec);

    std::vector<std::string> untied_names_;
};

/// The contents of the index buffer: the tensor index and, with a selector, the slice offsets and
/// each slice as a safetensors checkpoint.
class IndexBuffer {
public:
    IndexBuffer(TensorIndex tensor_index, const Tensors& tensors, const Slicing& slicing);

    const std::string& get_index_json() const { return index_json_; }
    uint64_t get_size_bytes() const {
        return offsets_.empty() ? index_json_.size() : offsets_.back();
    }
    void fill(std::span<std::byte> buffer) const;

private:
    std::string index_json_;
    std::vector<std::string> slices_;
    std::vector<uint64_t> offsets_;  // of each slice, and of the end
};

}  // namespace pinbell::tensor
