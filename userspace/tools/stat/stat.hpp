// pinbell stat.
#pragma once

#include <cstdint>

namespace pinbell::statistics {

struct Options {
    bool json = false;
    bool watch = false;
    double interval_s = 1;
    int64_t report_count = INT64_MAX;  // used only with `watch`
};

void print_reports(const Options& options);

}  // namespace pinbell::statistics
