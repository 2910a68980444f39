// The sequential model: the memory contents and completions that a program must produce.
#pragma once

#include <array>

#include "stress/model/program.h"

namespace sanity::model {

using Bytes = std::array<std::uint8_t, memory_bytes>;

// Also sets the operands of some compare-and-swap requests in `batch`, so that they succeed.
void execute_batch(Batch& batch, Bytes& sender, Bytes& receiver);

bool has_completion(const Batch& batch, std::size_t index);
// These fail the test unless `completion` is the expected one for request `index`.
void check_send_completion(const Batch& batch, std::size_t index, const ibv_wc& completion);
void check_recv_completion(const Batch& batch, std::size_t index, const ibv_wc& completion);

}  // namespace sanity::model
