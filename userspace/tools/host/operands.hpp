// Separates a command's options from its operands. The operands may be another program's command
// line, which CLI11 must not parse.
#pragma once

#include <CLI/App.hpp>

#include <span>
#include <string_view>

namespace pinbell::host {

struct SplitArguments {
    std::span<char*> options;
    std::span<char*> operands;
};

// The operands start after "--", or at the first argument that is neither an option nor its value.
inline SplitArguments split_operands(const CLI::App& command, std::span<char*> arguments,
                                     size_t first_option_index) {
    for (size_t i = first_option_index; i < arguments.size(); ++i) {
        const std::string_view argument = arguments[i];
        if (argument == "--") return {arguments.first(i), arguments.subspan(i + 1)};
        if (!argument.starts_with('-')) return {arguments.first(i), arguments.subspan(i)};
        const CLI::Option* option = command.get_option_no_throw(arguments[i]);
        if (option && option->get_items_expected_min() > 0) ++i;  // its value
    }
    return {arguments, {}};
}

}  // namespace pinbell::host
