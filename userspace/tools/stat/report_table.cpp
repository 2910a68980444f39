#include <infiniband/verbs.h>

#include <algorithm>
#include <format>

#include "host/text.hpp"
#include "host/unix_group.hpp"
#include "os/text.hpp"
#include "stat/report.hpp"

namespace pinbell::statistics {
namespace {

using Row = std::vector<std::string>;

constexpr const char* unknown_value = "-";

// Every column but the last is aligned to the right.
std::string format_columns(const std::vector<Row>& rows) {
    std::vector<size_t> widths(rows.front().size() - 1);
    for (const Row& row : rows) {
        for (size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
    }
    std::string text;
    for (const Row& row : rows) {
        for (size_t i = 0; i < widths.size(); ++i)
            text += std::format("{:>{}}  ", row[i], widths[i]);
        text += row.back() + '\n';
    }
    return text;
}

std::string format_pid(const ProcessStats& process) {
    return process.pid != 0 ? std::to_string(process.pid) : unknown_value;
}

std::string format_process_name(const ProcessStats& process) {
    return process.pid != 0 ? os::escape_to_ascii(process.name) : "(other PID namespaces)";
}

Row make_traffic_row(const ProcessStats& process, bool with_rates) {
    const auto& traffic = process.traffic;
    const auto& rate = process.bytes_per_second;
    Row row{format_pid(process), os::escape_to_ascii(host::get_user_name(process.uid)),
            traffic ? std::to_string(traffic->qp_count) : unknown_value,
            host::format_short_size(process.module_totals[PINBELL_ATTR_PINNED_BYTES])};
    for (size_t path = 0; path < path_names.size(); ++path)
        row.push_back(traffic ? host::format_short_size(traffic->bytes[path]) : unknown_value);
    row.push_back(traffic ? std::to_string(traffic->get_error_count()) : unknown_value);
    if (with_rates) row.push_back(rate ? host::format_short_size(*rate) + "/s" : unknown_value);
    row.push_back(format_process_name(process));
    return row;
}

std::string format_traffic_table(const StatsSample& sample, bool with_rates) {
    Row heading{"PID", "USER", "QPS", "PINNED", "MAPPED", "COPIED", "ASSISTED", "QUEUED", "ERRORS"};
    if (with_rates) heading.emplace_back("RATE");
    heading.emplace_back("NAME");
    std::vector<Row> rows{heading};
    for (const ProcessStats& process : sample.processes)
        rows.push_back(make_traffic_row(process, with_rates));
    return format_columns(rows);
}

std::string format_error_table(const StatsSample& sample) {
    std::vector<Row> rows{{"PID", "COUNT", "STATUS"}};
    for (const ProcessStats& process : sample.processes) {
        if (!process.traffic) continue;
        for (const auto& [status, count] : process.traffic->error_completions) {
            rows.push_back({format_pid(process), std::to_string(count),
                            ibv_wc_status_str(static_cast<ibv_wc_status>(status))});
        }
    }
    return rows.size() == 1 ? "" : "\nError completions:\n" + format_columns(rows);
}

Row make_module_row(const ProcessStats& process) {
    Row row{format_pid(process), std::to_string(process.domain_count)};
    for (const ModuleCounter& counter : module_counters) {
        const uint64_t value = process.module_totals[counter.attribute];
        row.push_back(counter.is_bytes ? host::format_short_size(value) : std::to_string(value));
    }
    row.push_back(format_process_name(process));
    return row;
}

std::string format_module_table(const StatsSample& sample) {
    if (!sample.has_module) return "\nThe module is not loaded.\n";
    std::vector<Row> rows{{"PID", "DOMAINS"}};
    for (const ModuleCounter& counter : module_counters) rows[0].emplace_back(counter.heading);
    rows[0].emplace_back("NAME");
    for (const ProcessStats& process : sample.processes) {
        if (process.domain_count != 0) rows.push_back(make_module_row(process));
    }
    return rows.size() == 1 ? "" : "\nIn the module:\n" + format_columns(rows);
}

}  // namespace

std::string format_tables(const StatsSample& sample, bool with_rates) {
    if (sample.processes.empty()) return "No process that this user can see is using pinbell.\n";
    return format_traffic_table(sample, with_rates) + format_error_table(sample) +
           format_module_table(sample);
}

}  // namespace pinbell::statistics
