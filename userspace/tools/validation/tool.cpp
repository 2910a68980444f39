#include "tool.hpp"

#include <cstdio>

#include "host/text.hpp"
#include "module_check.hpp"
#include "process_pair.hpp"
#include "report.hpp"

namespace pinbell::validation {
namespace {

Report run_validation(const Tool& tool, const Options& options) {
    Report report = {tool, options};
    if (options.require_module) check_module_available();
    ProcessPair::run(options, [&](ProcessPair& pair) {
        report.device = pair.get_device_name();
        if (options.require_module) report.module_check_bytes = run_module_check(pair);
        report.rows = run_sweep(pair, tool.metric, options);
    });
    if (options.require_module) {
        check_rows_used_module(report.rows, options.offset_bytes);
        warn_if_pin_limit_is_low(tool.name);
    }
    return report;
}

}  // namespace

int run_tool(const Tool& tool, int argc, char** argv) try {
    const auto parsed = parse_options(tool, argc, argv);
    if (const int* status = std::get_if<int>(&parsed)) return *status;
    const Report report = run_validation(tool, std::get<Options>(parsed));
    host::write_stdout(report.options.json ? format_json(report) : format_table(report));
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", tool.name, error.what());
    return 1;
}

}  // namespace pinbell::validation
