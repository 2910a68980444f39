// CLI11 options with custom value parsers.
#pragma once

#include <CLI/App.hpp>

#include "os/error.hpp"
#include "os/parse.hpp"

namespace pinbell::host {

/// Reads the option with `parse`, whose exception becomes a usage error that names the option.
template <class Parse>
CLI::Option* add_parsed_option(CLI::App& app, const std::string& name, const std::string& help,
                               Parse parse) {
    const auto read = [=](const CLI::results_t& values) {
        try {
            parse(values.front());
            return true;
        } catch (const std::invalid_argument& error) {
            throw CLI::ValidationError(name, error.what());
        }
    };
    return app.add_option(name, CLI::callback_t(read), help);
}

/// Adds a decimal option in [min, max]. CLI11's own parser would read 010 as octal.
template <class Count>
CLI::Option* add_count_option(CLI::App& app, const std::string& name, Count& count, uint64_t min,
                              uint64_t max, const std::string& help) {
    const auto parse = [=, &count](std::string_view text) {
        const auto number = os::parse_unsigned(os::trim(text), min, max);
        if (!number)
            os::throw_formatted("{} is not an integer in the range from {} to {}", os::quote(text),
                                min, max);
        count = *number;  // NOLINT(bugprone-optional-value-conversion): some counts are optional
    };
    return add_parsed_option(app, name, help, parse)->type_name("N");
}

}  // namespace pinbell::host
