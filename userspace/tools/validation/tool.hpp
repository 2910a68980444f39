#pragma once

#include "options.hpp"

namespace pinbell::validation {

// Returns the exit status: 0 if every check passed, 1 if not, 2 for an invalid command line.
int run_tool(const Tool& tool, int argc, char** argv);

}  // namespace pinbell::validation
