#include <nlohmann/json.hpp>

#include "report.hpp"

namespace pinbell::validation {
namespace {

using Json = nlohmann::ordered_json;

Json to_json_object(const Measurement& measurement) {
    Json json = {
        {"value", measurement.value}, {"ratio", measurement.ratio}, {"path", {}}, {"bytes", {}}};
    if (!measurement.path_bytes) return json;
    json["path"] = measurement.path_bytes->get_dominant_path();
    for (size_t i = 0; i < PathBytes::names.size(); ++i) {
        json["bytes"][PathBytes::names[i]] = measurement.path_bytes->by_path[i];
    }
    json["bytes"]["module"] = measurement.path_bytes->module_bytes;
    return json;
}

Json to_json_object(const Row& row) {
    Json json = {{"memory", get_name(row.memory)},
                 {"size_bytes", row.message_bytes},
                 {"receiver_reads", row.receiver_reads},
                 {"rounds", row.rounds},
                 {"baseline", row.baseline}};
    for (size_t i = 0; i < row.measurements.size(); ++i) {
        json[get_name(verbs_operations[i])] = to_json_object(row.measurements[i]);
    }
    return json;
}

}  // namespace

std::string format_json(const Report& report) {
    Json json = {{"tool", report.tool.name},
                 {"version", PINBELL_VERSION},
                 {"device", report.device},
                 {"unit", report.tool.metric == Metric::bandwidth ? "GB/s" : "ns"},
                 {"offset_bytes", report.options.offset_bytes},
                 {"verified", true}};
    if (report.module_check_bytes) json["module_check_bytes"] = *report.module_check_bytes;
    for (const Row& row : report.rows) json["results"].push_back(to_json_object(row));
    return json.dump(2) + '\n';
}

}  // namespace pinbell::validation
