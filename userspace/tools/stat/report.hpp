#pragma once

#include "stat/sample.hpp"

namespace pinbell::statistics {

std::string format_tables(const StatsSample& sample, bool with_rates);

// Returns one line of ASCII.
std::string format_json(const StatsSample& sample);

}  // namespace pinbell::statistics
