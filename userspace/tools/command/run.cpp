#include "run.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <format>
#include <print>
#include <sstream>
#include <string>
#include <vector>

#include "host/exec.hpp"
#include "os/error.hpp"
#include "os/settings.hpp"
#include "preload_path.hpp"
#include "verbs/fault_plan.hpp"

namespace pinbell::command {
namespace {

using host::usage_exit_status;
using os::get_environment_variable;

// Appends `preload`, so that a sanitizer's runtime stays first and a tracer still sees the verbs
// calls. Removes the preload of an outer `pinbell run`: a process has one device.
void add_preload(const std::filesystem::path& preload) {
    std::string current_value = get_environment_variable("LD_PRELOAD");
    for (char& c : current_value) {
        if (c == ':') c = ' ';
    }
    std::istringstream entries(current_value);
    std::string retained_entries;
    for (std::string entry; entries >> entry;) {
        if (std::filesystem::path(entry).filename() != preload.filename())
            retained_entries += entry + ':';
    }
    setenv("LD_PRELOAD", (retained_entries + preload.string()).c_str(), 1);
}

// Adds `option`=`value` to a sanitizer's options variable, unless `option` is already present.
void set_default_option(const char* variable_name, const std::string& option,
                        std::string_view value) {
    const std::string options = get_environment_variable(variable_name);
    if (options.find(option + '=') != std::string::npos) return;
    const std::string joined =
        std::format("{}={}{}{}", option, value, options.empty() ? "" : ":", options);
    setenv(variable_name, joined.c_str(), 1);
}

void configure_sanitizers(const std::filesystem::path& library_directory) {
    // AddressSanitizer by default does not start behind a preload, which might replace malloc.
    set_default_option("ASAN_OPTIONS", "verify_asan_link_order", "0");
    // ThreadSanitizer would abort the program if the file were missing.
    const std::string suppressions = library_directory / "libpinbell-tsan.supp";
    if (access(suppressions.c_str(), R_OK) == 0) {
        set_default_option("TSAN_OPTIONS", "suppressions", '"' + suppressions + '"');
    }
}

// Validates the plan, so that an invalid one is rejected before the program starts.
void set_fault_plan(const std::vector<std::string>& faults) {
    if (faults.empty()) return;
    std::string plan;
    for (const std::string& fault : faults) plan += (plan.empty() ? "" : ",") + fault;
    if (verbs::parse_fault_plan(plan).faults.empty())
        os::throw_error(EINVAL, "{} names no fault", os::quote(plan));
    setenv("PINBELL_INJECT", plan.c_str(), 1);
}

}  // namespace

int run_with_preload(std::span<char*> program, const std::vector<std::string>& faults) {
    if (program.empty()) {
        std::print(stderr, "pinbell: run requires a program, as in 'pinbell run ibv_devinfo'\n");
        return usage_exit_status;
    }
    try {
        set_fault_plan(faults);
    } catch (const os::Error& error) {
        std::print(stderr, "pinbell: --inject: {}\n", error.what());
        return usage_exit_status;
    }
    try {
        const std::filesystem::path preload = find_preload_path();
        add_preload(preload);
        configure_sanitizers(preload.parent_path());
    } catch (const std::exception& error) {
        std::print(stderr, "pinbell: {}\n", error.what());
        return host::cannot_run_exit_status;
    }
    setenv("PINBELL_LOG", "warn", 0);
    return host::exec_program({program.begin(), program.end()});
}

}  // namespace pinbell::command
