#pragma once

#include <vector>

#include "doctor/access.hpp"

namespace pinbell::doctor {

struct Check {
    const char* name;
    Finding finding;
};

struct Report {
    std::vector<Check> checks;
    std::optional<Paths> paths;  // empty if pinbell does not run
    std::optional<uint64_t> pin_limit_bytes;
};

std::string format_text(const Report& report);
std::string format_json(const Report& report);

}  // namespace pinbell::doctor
