#include <algorithm>
#include <format>

#include "host/size.hpp"
#include "report.hpp"

namespace pinbell::validation {
namespace {

// About three significant digits, and no exponent.
std::string format_number(double value) {
    const int decimals = value >= 100 ? 0 : value >= 10 ? 1 : value >= 1 ? 2 : value >= 0.1 ? 3 : 4;
    return std::format("{:.{}f}", value, decimals);
}

std::string format_ratio(double value) {
    return value < 0.01 ? "(<.01)" : std::format("({:.{}f})", value, value < 10 ? 2 : 0);
}

// Returns one path name, or one per operation if they differ.
std::string format_paths(const Row& row) {
    if (!row.measurements[0].path_bytes) return "device";
    const std::string_view first = row.measurements[0].path_bytes->get_dominant_path();
    std::string joined_names;
    bool is_same_path = true;
    bool uses_module = false;
    for (const Measurement& measurement : row.measurements) {
        joined_names += std::format("{}{}", joined_names.empty() ? "" : "/",
                                    measurement.path_bytes->get_dominant_path());
        is_same_path = is_same_path && first == measurement.path_bytes->get_dominant_path();
        uses_module = uses_module || measurement.path_bytes->has_module_bytes();
    }
    return std::format("{}{}", is_same_path ? first : joined_names, uses_module ? " (module)" : "");
}

std::string format_section(const Report& report, Memory memory, bool receiver_reads) {
    std::string text = std::format("\n{} memory, {}\n{:>10}{:>9}", get_name(memory),
                                   receiver_reads ? "read by the receiver" : "cache-hot", "size",
                                   report.tool.metric == Metric::bandwidth ? "memcpy" : "line");
    for (const Operation operation : verbs_operations) {
        text += std::format("{:>8}{:7}", get_name(operation), "");
    }
    text += "  path\n";
    for (const Row& row : report.rows) {
        if (row.memory != memory || row.receiver_reads != receiver_reads) continue;
        text += std::format("{:>10}{:>9}", host::format_size(row.message_bytes),
                            format_number(row.baseline));
        for (const Measurement& measurement : row.measurements) {
            text += std::format(" {:>7} {:<6}", format_number(measurement.value),
                                format_ratio(measurement.ratio));
        }
        text += std::format("  {}\n", format_paths(row));
    }
    return text;
}

bool has_ordinary_memory_bypassed_module(const Report& report) {
    return std::any_of(report.rows.begin(), report.rows.end(), [](const Row& row) {
        const auto& path_bytes = row.measurements[0].path_bytes;
        return row.memory == Memory::ordinary && path_bytes &&
               path_bytes->get_non_module_bytes() != 0;
    });
}

}  // namespace

std::string format_table(const Report& report) {
    std::string text =
        std::format("{}: {}\n", report.device,
                    report.tool.metric == Metric::bandwidth
                        ? "bandwidth in GB/s (and as a multiple of memcpy)"
                        : "latency in ns (and as a multiple of one cache line's one-way trip)");
    for (const Memory memory : report.options.memories) {
        for (const bool receiver_reads : {false, true})
            text += format_section(report, memory, receiver_reads);
    }
    text += "\nEvery byte of the final passes was verified.\n";
    if (report.module_check_bytes) {
        text += std::format("The module moved {} of ordinary memory.\n",
                            host::format_size(*report.module_check_bytes));
    } else if (has_ordinary_memory_bypassed_module(report)) {
        text += "Ordinary memory is mapped only with the module; --require-module checks for it.\n";
    }
    return text;
}

}  // namespace pinbell::validation
