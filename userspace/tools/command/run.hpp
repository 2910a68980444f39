#pragma once

#include <span>
#include <string>
#include <vector>

namespace pinbell::command {

// Executes `program` with LD_PRELOAD and PINBELL_INJECT set. Returns only on failure, with the exit
// status that a shell would use.
int run_with_preload(std::span<char*> program, const std::vector<std::string>& faults);

}  // namespace pinbell::command
