#pragma once

#include <vector>

#include "layout.hpp"
#include "sweep.hpp"

namespace pinbell::validation {

// The two processes' buffers together fit the default memlock limit of 8 MiB.
inline constexpr Layout module_check_layout = {.message_bytes = host::MiB};

// The check can pass under a memlock limit that is too low for real programs.
void warn_if_pin_limit_is_low(const char* tool);

// The following functions throw a Failure, with a remedy, if transfers do not use the module.

// Checks the settings and the device node, before the device is opened.
void check_module_available();

// Transfers 256 MiB of ordinary memory, and returns the bytes transferred through the module.
uint64_t run_module_check(ProcessPair& pair);

void check_rows_used_module(const std::vector<Row>& rows, size_t offset_bytes);

}  // namespace pinbell::validation
