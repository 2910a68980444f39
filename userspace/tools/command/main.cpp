#include <CLI/CLI.hpp>

#include <array>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <map>
#include <print>
#include <span>
#include <string_view>

#include "checkpoint/commands.hpp"
#include "doctor/doctor.hpp"
#include "host/exec.hpp"
#include "host/operands.hpp"
#include "host/options.hpp"
#include "os/text.hpp"
#include "run.hpp"
#include "stat/stat.hpp"

namespace pinbell::command {
namespace {

using host::usage_exit_status;

using Handler = std::function<int(std::span<char*> operands)>;

struct Subcommand {
    const char* name;
    const char* summary;
    Handler (*declare_options)(CLI::App& options);
};

Handler declare_run(CLI::App& options) {
    auto faults = std::make_shared<std::vector<std::string>>();
    options
        .add_option("--inject", *faults,
                    "Fail a request, or raise an event: retry_exc_err@100, "
                    "rem_access_err@1%,seed=7, port_err@500")
        ->type_name("WHAT@WHEN")
        ->allow_extra_args(false);
    options.footer(
        "pinbell run [OPTIONS] [--] PROGRAM [ARGUMENT...]\n\n"
        "Exits as PROGRAM does; with 126 if it cannot be run, or 127 if it is not found.");
    return [faults](std::span<char*> program) { return run_with_preload(program, *faults); };
}

Handler make_handler_without_operands(const CLI::App& options, const std::function<int()>& action) {
    return [name = options.get_name(), action](std::span<char*> operands) {
        if (operands.empty()) return action();
        std::print(stderr, "pinbell: {} takes only options, not {}\n", name,
                   os::quote(operands.front()));
        return usage_exit_status;
    };
}

Handler declare_doctor(CLI::App& options) {
    auto json = std::make_shared<bool>();
    options.add_flag("--json", *json, "Print JSON");
    options.footer("Exits with 0 if pinbell runs for this user, with the module or without.");
    return make_handler_without_operands(options,
                                         [json] { return doctor::run_checks(*json) ? 0 : 1; });
}

Handler declare_stat(CLI::App& options) {
    auto parsed = std::make_shared<statistics::Options>();
    options.add_flag("--json", parsed->json, "Print JSON, one line for each report");
    CLI::Option* watch =
        options.add_flag("--watch", parsed->watch, "Report repeatedly, with rates");
    // CLI::Range accepts "nan".
    const auto validate_interval = [](const std::string& text) {
        const double seconds = std::strtod(text.c_str(), nullptr);
        return seconds >= 0.01 && seconds <= 86400 ? "" : "use 0.01 to 86400 seconds";
    };
    options.add_option("--interval", parsed->interval_s, "The time between reports (default: 1)")
        ->type_name("SECONDS")
        ->check(validate_interval)
        ->needs(watch);
    host::add_count_option(options, "--count", parsed->report_count, 1, INT64_MAX,
                           "Stop after this many reports")
        ->needs(watch);
    return make_handler_without_operands(options, [parsed] {
        statistics::print_reports(*parsed);
        return 0;
    });
}

Handler declare_checkpoint(CLI::App& options) {
    struct CheckpointOptions {
        std::string file, output, format = "safetensors";
        bool json = false;
    };
    auto parsed = std::make_shared<CheckpointOptions>();
    const auto add_action = [&](const char* name, const char* summary, const char* operand) {
        CLI::App* subcommand = options.add_subcommand(name, summary);
        subcommand->add_option(operand, parsed->file)->required();
        return subcommand;
    };
    CLI::App* show = add_action("show", "List a checkpoint's tensors", "FILE");
    CLI::App* verify =
        add_action("verify", "Read all of a checkpoint, and verify its checksums", "FILE");
    CLI::App* convert = add_action("convert", "Rewrite a checkpoint in either format", "IN");
    show->add_flag("--json", parsed->json, "Print JSON");
    convert->add_option("OUT", parsed->output)->required();
    convert->add_option("--format", parsed->format, "safetensors (the default) or tensorflow");
    options.require_subcommand(1);
    return [=](std::span<char*>) {
        if (*show) checkpoint::show_checkpoint(parsed->file, parsed->json);
        if (*verify) checkpoint::verify_checkpoint(parsed->file);
        if (*convert) checkpoint::convert_checkpoint(parsed->file, parsed->output, parsed->format);
        return 0;
    };
}

// All arguments are passed to pinbell-launch, which parses them.
Handler declare_launch(CLI::App& options) {
    options.prefix_command();
    return [](std::span<char*> arguments) {
        std::vector<std::string> command{
            host::get_executable_path().replace_filename("pinbell-launch")};
        command.insert(command.end(), arguments.begin(), arguments.end());
        return host::exec_program(std::move(command));
    };
}

constexpr std::array subcommands{
    Subcommand{"run", "Run a verbs program with pinbell0 as its first device", declare_run},
    Subcommand{"doctor", "Check this machine and this user, and suggest fixes", declare_doctor},
    Subcommand{"stat", "Show the resources and traffic counters of each process that uses pinbell",
               declare_stat},
    Subcommand{"checkpoint", "Show, verify or convert a checkpoint", declare_checkpoint},
    Subcommand{"launch", "Start a group of processes, and replace those that fail", declare_launch},
};

host::SplitArguments split_arguments(const CLI::App& app, std::span<char*> arguments) {
    const auto [options, rest] = host::split_operands(app, arguments, 1);
    if (rest.empty()) return {arguments, {}};
    const auto matches = app.get_subcommands(
        [name = rest.front()](const CLI::App* other) { return other->get_name() == name; });
    const size_t next_index = arguments.size() - rest.size() + 1;
    if (matches.empty()) return {arguments.first(next_index), {}};
    const CLI::App& subcommand = *matches.front();
    if (subcommand.get_require_subcommand_min() != 0) return {arguments, {}};
    if (subcommand.get_prefix_command())
        return {arguments.first(next_index), arguments.subspan(next_index)};
    return host::split_operands(subcommand, arguments, next_index);
}

int dispatch_subcommand(std::span<char*> all_arguments) {
    CLI::App app("An RDMA verbs device made of memory.", "pinbell");
    app.set_version_flag("--version", "pinbell " PINBELL_VERSION);
    std::map<std::string, Handler> handlers;
    for (const auto& [name, summary, declare_options] : subcommands)
        handlers[name] = declare_options(*app.add_subcommand(name, summary));
    const host::SplitArguments arguments = split_arguments(app, all_arguments);
    try {
        app.parse(static_cast<int>(arguments.options.size()), arguments.options.data());
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : usage_exit_status;
    }
    for (const auto& [name, handler] : handlers) {
        if (app.got_subcommand(name)) return handler(arguments.operands);
    }
    std::print(stderr, "{}", app.help());
    return usage_exit_status;
}

}  // namespace
}  // namespace pinbell::command

int main(int argc, char** argv) try {
    using namespace pinbell::command;
    return dispatch_subcommand({argv, static_cast<size_t>(argc)});
} catch (const std::exception& error) {
    std::fprintf(stderr, "pinbell: %s\n", error.what());
    return 1;
}
