#include "options.hpp"

#include <CLI/CLI.hpp>

#include <format>

#include "failure.hpp"
#include "host/exec.hpp"
#include "host/options.hpp"
#include "host/size.hpp"
#include "module_check.hpp"

namespace pinbell::validation {
namespace {

constexpr size_t max_size_bytes = host::GiB;
constexpr int64_t max_iterations = 1'000'000'000;

CLI::Validator make_size_validator(size_t min_bytes) {
    const auto to_bytes = [min_bytes](std::string& text) -> std::string {
        try {
            text = std::to_string(host::parse_size(text, min_bytes, max_size_bytes));
            return {};
        } catch (const std::invalid_argument& failure) {
            return failure.what();
        }
    };
    return {to_bytes, ""};
}

void declare_options(CLI::App& app, Options& options, std::string& memory) {
    app.add_option("-s,--size", options.sizes, "Message sizes, such as 100,64k,1MiB; up to 1GiB")
        ->delimiter(',')
        ->transform(make_size_validator(1))
        ->type_name("SIZE");
    app.add_option("-o,--offset", options.offset_bytes,
                   "Offset of the messages from a page boundary")
        ->transform(make_size_validator(0))
        ->type_name("SIZE");
    host::add_count_option(
        app, "-n,--iterations", options.iterations, 1, max_iterations,
        "Messages in each timed round (default: calibrated to a few milliseconds)")
        ->type_name("COUNT");
    app.add_option("-m,--memory", memory, "library (pinbell_alloc), ordinary (the heap) or both")
        ->check(CLI::IsMember({"library", "ordinary", "both"}).description(""))
        ->type_name("KIND");
    app.add_option("-d,--device", options.device, "The verbs device (default: pinbell0)")
        ->type_name("NAME[:PORT[:GID_INDEX]]");
    app.add_flag("--json", options.json, "Print JSON instead of a table");
    app.add_flag("--require-module", options.require_module,
                 "Transfer 256 MiB of ordinary memory, and fail unless it uses the kernel module");
}

void apply_defaults(const Tool& tool, Options& options, const std::string& memory) {
    if (options.require_module) {
        if (!memory.empty() && memory != "ordinary") {
            throw CLI::ValidationError("--memory", "--require-module tests ordinary memory only");
        }
        options.memories = {Memory::ordinary};
        if (options.sizes.empty()) options.sizes = {module_check_layout.message_bytes};
        return;
    }
    if (memory != "ordinary") options.memories.push_back(Memory::library);
    if (memory != "library") options.memories.push_back(Memory::ordinary);
    if (options.sizes.empty()) options.sizes = tool.default_sizes;
}

}  // namespace

std::variant<Options, int> parse_options(const Tool& tool, int argc, char** argv) {
    Options options;
    std::string memory;
    CLI::App app(tool.summary, tool.name);
    app.set_version_flag("--version", std::format("{} {}", tool.name, PINBELL_VERSION));
    declare_options(app, options, memory);
    try {
        app.parse(argc, argv);
        apply_defaults(tool, options, memory);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : host::usage_exit_status;
    }
    return options;
}

}  // namespace pinbell::validation
