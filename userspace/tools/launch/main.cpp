// pinbell-launch, which `pinbell launch` executes.
#include <CLI/CLI.hpp>

#include "host/exec.hpp"
#include "host/operands.hpp"
#include "host/options.hpp"
#include "host/size.hpp"
#include "launch/duration.hpp"
#include "launch/job.hpp"
#include "launch/member.hpp"
#include "launch/supervisor.hpp"
#include "rendezvous/group_protocol.hpp"

namespace pinbell::launch {
namespace {

using host::add_count_option;
using host::add_parsed_option;

void declare_resources(CLI::App& app, const std::string& role, tensor::Resources& resources) {
    add_count_option(app, "--" + role + "-cores", resources.cores, 1, CPU_SETSIZE,
                     "Bind each " + role + " to this many cores");
    add_parsed_option(
        app, "--" + role + "-memory", "Limit each " + role + "'s private memory, as in 4G",
        [&resources](const std::string& text) {
            resources.memory_bytes = host::parse_size(text, host::MiB, 1024 * host::TiB);
        })
        ->type_name("SIZE");
}

void declare_options(CLI::App& app, JobOptions& options) {
    add_count_option(app, "-n,--members", options.member_count, 1, rendezvous::max_member_count,
                     "One coordinator, and the rest workers")
        ->required();
    add_count_option(app, "--max-failures", options.max_failures, 0, INT32_MAX,
                     "Maximum member failures in one attempt (default: 3)");
    add_count_option(app, "--max-attempts", options.max_attempts, 1, INT32_MAX,
                     "Maximum consecutive attempts without a checkpoint (default: 10)");
    add_parsed_option(
        app, "--timeout", "Replace a member that sends no heartbeat for this long (default: 30s)",
        [&options](const std::string& text) { options.heartbeat_timeout = parse_duration(text); })
        ->type_name("TIME");
    declare_resources(app, "coordinator", options.coordinator);
    declare_resources(app, "worker", options.worker);
    add_parsed_option(app, "--prefix",
                      "Start each member through this command, with {rank}, {role}, {cores} and "
                      "{memory_mib} substituted",
                      [&options](const std::string& text) {
                          options.prefix = os::trim(text);
                          expand_prefix(options, 0);
                      })
        ->type_name("COMMAND");
    app.add_option("--listen", options.listen_address,
                   "The launcher's listen address (default: any port on loopback)")
        ->type_name("HOST:PORT");
    app.add_option("--device", options.device,
                   "The verbs device (default: $PINBELL_DEVICE, or pinbell0)")
        ->type_name("NAME");
    app.footer(
        "pinbell launch -n N [OPTIONS] [--] PROGRAM [ARGUMENT...]\n\n"
        "Exits with 0 if all members do, with a failed member's status, or with 1 if "
        "--max-failures or --max-attempts is exceeded.");
}

int run_launcher(std::span<char*> arguments) {
    if (arguments.size() == 2 && std::string_view(arguments[1]) == supervisor_option)
        return supervise_member();
    JobOptions options;
    CLI::App app("Start a coordinator and its workers, and replace those that fail.",
                 "pinbell launch");
    declare_options(app, options);
    const auto [option_arguments, program] = host::split_operands(app, arguments, 1);
    try {
        app.parse(static_cast<int>(option_arguments.size()), option_arguments.data());
        if (program.empty()) throw CLI::RequiredError("A program");
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : host::usage_exit_status;
    }
    options.program.assign(program.begin(), program.end());
    return run_job(options);
}

}  // namespace
}  // namespace pinbell::launch

int main(int argc, char** argv) try {
    return pinbell::launch::run_launcher({argv, static_cast<size_t>(argc)});
} catch (const std::exception& error) {
    std::fprintf(stderr, "pinbell: %s\n", error.what());
    return 1;
}
