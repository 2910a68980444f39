#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "trial.hpp"

namespace pinbell::validation {

// The differences between pinbell_copybw and pinbell_copylat.
struct Tool {
    const char* name;
    const char* summary;
    Metric metric;
    std::vector<size_t> default_sizes;
};

struct Options {
    std::vector<size_t> sizes;
    size_t offset_bytes = 0;
    std::optional<uint64_t> iterations;
    std::vector<Memory> memories;
    std::string device;

    bool json = false;
    bool require_module = false;
};

// The options, or the exit status once help, the version or an error has been printed.
std::variant<Options, int> parse_options(const Tool& tool, int argc, char** argv);

}  // namespace pinbell::validation
