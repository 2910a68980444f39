#include <infiniband/verbs.h>

#include "host/json.hpp"
#include "host/unix_group.hpp"
#include "stat/report.hpp"

namespace pinbell::statistics {
namespace {

using host::Json;

Json make_bytes_json(const Traffic& traffic) {
    Json bytes;
    for (size_t path = 0; path < path_names.size(); ++path)
        bytes[path_names[path]] = traffic.bytes[path];
    bytes["module"] = traffic.module_bytes;
    return bytes;
}

Json make_error_completions_json(const Traffic& traffic) {
    Json list = Json::array();
    for (const auto& [status, count] : traffic.error_completions) {
        list.push_back({{"status", status},
                        {"meaning", ibv_wc_status_str(static_cast<ibv_wc_status>(status))},
                        {"count", count}});
    }
    return list;
}

Json make_module_counters_json(const ProcessStats& process) {
    Json counters{{"domains", process.domain_count}};
    for (const ModuleCounter& counter : module_counters)
        counters[counter.name] = process.module_totals[counter.attribute];
    return counters;
}

Json to_json_object(const ProcessStats& process) {
    const auto& traffic = process.traffic;
    return {{"pid", process.pid != 0 ? Json(process.pid) : Json()},
            {"name", process.pid != 0 ? Json(process.name) : Json()},
            {"uid", process.uid},
            {"user", host::get_user_name(process.uid)},
            {"queue_pairs", traffic ? Json(traffic->qp_count) : Json()},
            {"pinned_bytes", process.module_totals[PINBELL_ATTR_PINNED_BYTES]},
            {"bytes", traffic ? make_bytes_json(*traffic) : Json()},
            {"bytes_per_second", host::to_json_or_null(process.bytes_per_second)},
            {"errors", traffic ? Json(traffic->get_error_count()) : Json()},
            {"error_completions", traffic ? make_error_completions_json(*traffic) : Json()},
            {"module", process.domain_count != 0 ? make_module_counters_json(process) : Json()}};
}

}  // namespace

std::string format_json(const StatsSample& sample) {
    Json processes = Json::array();
    for (const ProcessStats& process : sample.processes)
        processes.push_back(to_json_object(process));
    const std::chrono::duration<double> time = std::chrono::system_clock::now().time_since_epoch();
    return host::serialize_json(
        {{"time", time.count()}, {"module_loaded", sample.has_module}, {"processes", processes}},
        host::no_indent);
}

}  // namespace pinbell::statistics
