#include "doctor/access.hpp"

#include <format>

#include "doctor/probes.hpp"
#include "doctor/system_info.hpp"
#include "host/device_node.hpp"
#include "host/memlock.hpp"
#include "host/text.hpp"
#include "uapi/pinbell.h"

namespace pinbell::doctor {
namespace {

using os::ErrorCause;

const char* get_remedy(ErrorCause cause) {
    switch (cause) {
        case ErrorCause::libpinbell_missing:
            return "reinstall libpinbell1 (deb) or pinbell (rpm); in a checkout, run 'make'";
        case ErrorCause::proc_not_mounted:
            return "run 'sudo mount -t proc proc /proc'";
        case ErrorCause::socket_directory:
            return "run 'export PINBELL_DIR=$(mktemp -d)', with one value for all peers";
        case ErrorCause::module_setting:
            return "run 'unset PINBELL_MODULE'";
        case ErrorCause::paths_setting:
            return "run 'unset PINBELL_PATHS'";
        case ErrorCause::log_setting:
            return "run 'unset PINBELL_LOG'";
        case ErrorCause::map_files_setting:
            return "run 'unset PINBELL_MAP_FILES'";
        case ErrorCause::inject_setting:
            return "run 'unset PINBELL_INJECT'";
        case ErrorCause::file_size_limit:
            return "run 'ulimit -f unlimited'";
        case ErrorCause::descriptor_limit:
            return "run 'ulimit -n hard'";
        case ErrorCause::address_space_limit:
            return "run 'ulimit -v unlimited'";
        case ErrorCause::memlock_limit:  // opening the device pins nothing; see check_memlock()
        case ErrorCause::unknown:
            break;
    }
    return "run 'strace -f pinbell doctor' to find the failing system call";
}

bool is_memlock_exhausted(const Access& access) {
    return access.pin_failure && access.pin_failure->cause == ErrorCause::memlock_limit;
}

bool is_module_used(const Access& access) {
    const os::Settings& settings = access.settings;
    return !access.pin_failure && settings.module != os::ModuleUse::off &&
           (settings.mapped_path || settings.copied_path);
}

std::string get_unpinned_path(const Access& access) {
    const os::Settings& settings = access.settings;
    if (!settings.mapped_path && !settings.copied_path) return "assisted";
    if (settings.module == os::ModuleUse::require) return "refused";
    return settings.copied_path && access.is_process_vm_allowed ? "copied" : "assisted";
}

}  // namespace

Access probe_access() {
    Access access{probe_device_open(), probe_pinning(), host::get_pin_limit_bytes(),
                  probe_process_vm()};
    if (!access.open_failure) access.settings = os::read_settings();
    return access;
}

Paths get_paths(const Access& access) {
    const bool can_map = access.settings.mapped_path;
    const std::string unpinned = get_unpinned_path(access);
    if (is_module_used(access)) {
        const char* pinned = can_map ? "mapped" : "copied";
        return {pinned, pinned, unpinned, true};
    }
    return {can_map && unpinned != "refused" ? "mapped" : unpinned, unpinned, unpinned, false};
}

Finding check_device(const Access& access) {
    if (const auto& failure = access.open_failure)
        return {Status::error, failure->message, get_remedy(failure->cause)};
    return {Status::ok, "pinbell0 opens; the socket directory is " + access.settings.directory};
}

Finding check_device_node(const Access& access) {
    if (!host::is_module_loaded())
        return {Status::note, PINBELL_DEVICE_PATH " is created when the module is loaded"};
    if (const auto problem = host::find_device_node_problem())
        return {Status::warning, problem->description, problem->remedy};
    // check_memlock() reports an exhausted limit.
    if (access.pin_failure && !is_memlock_exhausted(access))
        return {Status::warning, access.pin_failure->message, host::get_install_module_remedy()};
    return {Status::ok, "this user can open " PINBELL_DEVICE_PATH};
}

Finding check_memlock(const Access& access) {
    if (!access.pin_limit_bytes) return {Status::ok, "no limit applies"};
    const std::string limit = "the limit is " + host::format_short_size(*access.pin_limit_bytes);
    if (!host::is_module_loaded()) return {Status::note, limit + "; it applies only to the module"};
    if (is_memlock_exhausted(access))
        return {Status::warning, limit + ", and it is exhausted", host::get_pin_limit_remedy()};
    if (*access.pin_limit_bytes >= host::recommended_pin_limit_bytes) return {Status::ok, limit};
    return {Status::warning,
            limit + " for all this user's processes; memory beyond it uses a slower path",
            host::get_pin_limit_remedy()};
}

Finding check_ptrace(const Access& access) {
    if (access.is_process_vm_allowed)
        return {Status::ok,
                "process_vm_readv and process_vm_writev are permitted between processes"};
    const std::string scope = read_first_line("/proc/sys/kernel/yama/ptrace_scope");
    const bool is_yama_restricted = !scope.empty() && scope != "0";
    const std::string text = std::format(
        "{} forbids process_vm_writev between this user's processes",
        is_yama_restricted ? "kernel.yama.ptrace_scope=" + scope : "a sandbox or security module");
    if (is_module_used(access)) return {Status::note, text + "; pinned memory does not need it"};
    std::string remedy = "use the module or pinbell_alloc, which do not need it";
    if (!is_yama_restricted) remedy += "; or start a container with '--cap-add SYS_PTRACE'";
    // Scope 3 cannot be lowered without a reboot.
    if (is_yama_restricted && scope != "3") {
        remedy +=
            "; or, if a user's processes may debug each other, run 'sudo sysctl "
            "kernel.yama.ptrace_scope=0'";
    }
    return {Status::warning, text, remedy};
}

Finding check_settings(const Access& access) {
    const os::Settings& settings = access.settings;
    if (access.open_failure) return {Status::note, "not checked, because the device does not open"};
    if (!settings.fault_specification.empty())
        return {Status::warning, "PINBELL_INJECT makes requests fail",
                get_remedy(ErrorCause::inject_setting)};
    if (!settings.mapped_path || !settings.copied_path || !settings.assisted_path)
        return {Status::warning, "PINBELL_PATHS disables a path",
                get_remedy(ErrorCause::paths_setting)};
    if (settings.module == os::ModuleUse::off && host::is_module_loaded())
        return {Status::warning, "PINBELL_MODULE is off", get_remedy(ErrorCause::module_setting)};
    return {Status::ok, "no PINBELL_* variable disables a path"};
}

}  // namespace pinbell::doctor
