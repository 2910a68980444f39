// Allocation of uninitialized tensors.
#pragma once

#include <pinbell/tensor/tensor.hpp>

namespace pinbell::tensor {

constexpr uint64_t huge_page_bytes = 2 << 20;

/// Adds an uninitialized tensor unless `tensors` contains `name`, and returns that tensor's data.
std::byte* allocate_tensor(Tensors& tensors, const std::string& name, const Spec& spec);

}  // namespace pinbell::tensor
