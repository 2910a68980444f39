#include "doctor/report.hpp"

#include <array>
#include <format>

#include "host/json.hpp"
#include "host/text.hpp"
#include "os/text.hpp"

namespace pinbell::doctor {
namespace {

using host::Json;

const char* get_status_name(Status status) {
    constexpr std::array names{"ok", "note", "warning", "error"};
    return names[static_cast<size_t>(status)];
}

std::string format_line(const char* status, const char* name, const std::string& text) {
    return std::format("{:8} {:12} {}\n", status, name, os::escape_to_ascii(text));
}

std::string format_summary(const Report& report) {
    if (!report.paths) return "pinbell cannot run for this user.\n";
    const Paths& paths = *report.paths;
    std::string text = std::format(
        "pinbell runs for this user, {} the module, on these paths:\n"
        "  {:9} memory from pinbell_alloc\n"
        "  {:9} ordinary memory\n",
        paths.uses_module ? "with" : "without", paths.library_memory, paths.ordinary_memory);
    if (paths.uses_module && report.pin_limit_bytes) {
        text += std::format("  {:9} ordinary memory beyond {} in all\n", paths.unpinned_memory,
                            host::format_short_size(*report.pin_limit_bytes));
    }
    return text;
}

Json to_json_object(const Check& check) {
    const auto& [status, text, remedy] = check.finding;
    return {{"name", check.name},
            {"status", get_status_name(status)},
            {"finding", text},
            {"remedy", remedy.empty() ? Json() : Json(remedy)}};
}

Json to_json_object(const Paths& paths) {
    return {{"library_memory", paths.library_memory},
            {"ordinary_memory", paths.ordinary_memory},
            {"unpinned_memory", paths.unpinned_memory}};
}

}  // namespace

std::string format_text(const Report& report) {
    std::string text;
    for (const auto& [name, finding] : report.checks) {
        text += format_line(get_status_name(finding.status), name, finding.text);
        if (!finding.remedy.empty()) text += format_line("", "", "fix: " + finding.remedy);
    }
    return text + '\n' + format_summary(report);
}

std::string format_json(const Report& report) {
    Json checks = Json::array();
    for (const Check& check : report.checks) checks.push_back(to_json_object(check));
    return host::serialize_json({{"version", PINBELL_VERSION},
                                 {"can_run", report.paths.has_value()},
                                 {"uses_module", report.paths && report.paths->uses_module},
                                 {"pin_limit_bytes", host::to_json_or_null(report.pin_limit_bytes)},
                                 {"paths", report.paths ? to_json_object(*report.paths) : Json()},
                                 {"checks", checks}},
                                2);
}

}  // namespace pinbell::doctor
