#include "stat/stat.hpp"

#include <unistd.h>

#include <thread>

#include "host/text.hpp"
#include "stat/report.hpp"

namespace pinbell::statistics {
namespace {

std::string format_sample(const StatsSample& sample, const Options& options) {
    constexpr const char* clear_screen = "\x1b[H\x1b[2J";
    if (options.json) return format_json(sample);
    std::string tables = format_tables(sample, options.watch);
    if (!options.watch) return tables;
    return isatty(STDOUT_FILENO) ? clear_screen + tables : tables + '\n';
}

}  // namespace

void print_reports(const Options& options) {
    StatsSample sample;
    for (int64_t remaining_count = options.watch ? options.report_count : 1; remaining_count > 0;
         --remaining_count) {
        sample = take_sample(sample);
        host::write_stdout(format_sample(sample, options));
        if (remaining_count > 1)
            std::this_thread::sleep_for(std::chrono::duration<double>(options.interval_s));
    }
}

}  // namespace pinbell::statistics
