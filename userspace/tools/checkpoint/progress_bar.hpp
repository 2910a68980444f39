#pragma once

#include <pinbell/tensor/checkpoint.hpp>

namespace pinbell::checkpoint {

// Draws on standard error if that is a terminal, and clears its line when it is destroyed.
tensor::Progress make_progress_bar(uint64_t total_bytes);

}  // namespace pinbell::checkpoint
