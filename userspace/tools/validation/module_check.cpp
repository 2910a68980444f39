#include "module_check.hpp"

#include <format>
#include <print>

#include "failure.hpp"
#include "host/device_node.hpp"
#include "host/memlock.hpp"
#include "os/settings.hpp"
#include "process_pair.hpp"

namespace pinbell::validation {
namespace {

constexpr size_t required_bytes = 256 * host::MiB;

std::string diagnose_bypass(const PathBytes& path_bytes, const Layout& layout) {
    const std::string paths = os::get_environment_variable("PINBELL_PATHS");
    if (!paths.empty() && (!path_bytes.has_module_bytes() || !os::read_settings().copied_path)) {
        return std::format("PINBELL_PATHS={} disables a required path; unset it", paths);
    }
    const auto limit = host::get_pin_limit_bytes();
    if (!limit) return "run with PINBELL_LOG=warn to see why the memory was not pinned";
    const size_t needed_bytes = (2 * layout.get_total_bytes() / host::MiB + 1) * host::MiB;
    return std::format(
        "the memlock limit of {} is too low: this test needs {} in addition to this user's pinned "
        "memory. To raise it, {}",
        host::format_size(*limit), host::format_size(needed_bytes), host::get_pin_limit_remedy());
}

void check_module_not_bypassed(const PathBytes& path_bytes, const Layout& layout) {
    if (path_bytes.get_non_module_bytes() == 0) return;
    throw Failure("messages of {} bypassed the module; {}", host::format_size(layout.message_bytes),
                  diagnose_bypass(path_bytes, layout));
}

}  // namespace

void check_module_available() {
    if (os::read_settings().module == os::ModuleUse::off) {
        throw Failure("PINBELL_MODULE=off disables the module; unset it");
    }
    if (const auto problem = host::find_device_node_problem())
        throw Failure("{}; {}", problem->description, problem->remedy);
}

void warn_if_pin_limit_is_low(const char* tool) {
    const auto limit = host::get_pin_limit_bytes();
    if (!limit || *limit >= host::recommended_pin_limit_bytes) return;
    std::print(stderr,
               "{}: warning: the module works, but the memlock limit lets this user pin only {} in "
               "all, and memory beyond that uses a slower path. To raise it, {}\n",
               tool, host::format_size(*limit), host::get_pin_limit_remedy());
}

uint64_t run_module_check(ProcessPair& pair) {
    const auto before = pair.query_path_bytes();
    if (!before) throw Failure("{} does not use the module; omit --device", pair.get_device_name());
    pair.use_buffers(Memory::ordinary, module_check_layout);
    const uint64_t count = required_bytes / module_check_layout.message_bytes / 2;
    PathBytes path_bytes;
    pair.run_trial({Metric::bandwidth, Operation::write, false, count});
    pair.run_trial({Metric::bandwidth, Operation::read, false, count});
    path_bytes.add_difference(*before, *pair.query_path_bytes());
    check_module_not_bypassed(path_bytes, module_check_layout);
    if (path_bytes.module_bytes < required_bytes) {
        throw Failure("the module transferred {}; expected 256 MiB",
                      host::format_size(path_bytes.module_bytes));
    }
    pair.verify_every_operation();
    return path_bytes.module_bytes;
}

// Skips SENDs, whose payload the device may pass through its shared ring.
void check_rows_used_module(const std::vector<Row>& rows, size_t offset_bytes) {
    for (const Row& row : rows) {
        for (size_t i = 0; i < row.measurements.size(); ++i) {
            if (verbs_operations[i] == Operation::send) continue;
            check_module_not_bypassed(*row.measurements[i].path_bytes,
                                      {row.message_bytes, offset_bytes});
        }
    }
}

}  // namespace pinbell::validation
