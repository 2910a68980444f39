#pragma once

#include <string>

#include "sweep.hpp"

namespace pinbell::validation {

// The results of a run in which every check passed.
struct Report {
    const Tool& tool;
    const Options& options;
    std::string device;
    std::vector<Row> rows;
    std::optional<uint64_t> module_check_bytes;
};

std::string format_table(const Report& report);
std::string format_json(const Report& report);

}  // namespace pinbell::validation
