#include "os/settings.hpp"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <format>
#include <initializer_list>
#include <sstream>
#include <string_view>
#include <vector>

#include "os/error.hpp"

namespace pinbell::os {
namespace {

struct Variable {
    const char* name;
    std::string_view valid_values;
    ErrorCause cause;
};

constexpr Variable log_variable{"PINBELL_LOG", "off, warn or info", ErrorCause::log_setting};
constexpr Variable module_variable{"PINBELL_MODULE", "auto, require or off",
                                   ErrorCause::module_setting};
constexpr Variable map_files_variable{"PINBELL_MAP_FILES", "1 or 0", ErrorCause::map_files_setting};
constexpr Variable paths_variable{"PINBELL_PATHS", "a list of mapped, copied and assisted",
                                  ErrorCause::paths_setting};

template <class Value>
struct Choice {
    std::string_view word;
    Value value;
};

[[noreturn]] void throw_invalid_setting(const Variable& variable) {
    const std::string value = quote(get_environment_variable(variable.name));
    log_message(LogLevel::off, "{}={} is invalid; use {}",
                std::make_format_args(variable.name, value, variable.valid_values));
    throw_error(variable.cause, EINVAL, "{} has an invalid value", variable.name);
}

/// Returns the value of `variable` in lower case, split at commas and whitespace.
std::vector<std::string> split_words(const Variable& variable) {
    std::string text = get_environment_variable(variable.name);
    std::ranges::transform(text, text.begin(), [](unsigned char c) {
        return c == ',' ? ' ' : static_cast<char>(std::tolower(c));
    });
    std::istringstream stream(text);
    std::vector<std::string> words;
    for (std::string word; stream >> word;) words.push_back(word);
    return words;
}

/// The first of `choices` is the default.
template <class Value>
Value parse_choice(const Variable& variable, std::initializer_list<Choice<Value>> choices) {
    const auto words = split_words(variable);
    if (words.empty()) return choices.begin()->value;
    const auto* choice = std::ranges::find(choices, words.front(), &Choice<Value>::word);
    if (words.size() > 1 || choice == choices.end()) throw_invalid_setting(variable);
    return choice->value;
}

void parse_paths(Settings& settings) {
    const auto words = split_words(paths_variable);
    if (words.empty()) return;
    settings.mapped_path = settings.copied_path = settings.assisted_path = false;
    for (const std::string& word : words) {
        if (word == "mapped") {
            settings.mapped_path = true;
        } else if (word == "copied") {
            settings.copied_path = true;
        } else if (word == "assisted") {
            settings.assisted_path = true;
        } else {
            throw_invalid_setting(paths_variable);
        }
    }
}

}  // namespace

std::string get_environment_variable(const char* name) {
    const char* text = secure_getenv(name);
    return text ? text : "";
}

std::string get_socket_directory_path() {
    const std::string path = get_environment_variable("PINBELL_DIR");
    return path.empty() ? std::format("/dev/shm/pinbell-{}", geteuid()) : path;
}

Settings read_settings() {
    set_log_level(parse_choice<LogLevel>(log_variable, {{"off", LogLevel::off},
                                                        {"0", LogLevel::off},
                                                        {"warn", LogLevel::warn},
                                                        {"warning", LogLevel::warn},
                                                        {"1", LogLevel::warn},
                                                        {"info", LogLevel::info}}));
    Settings settings;
    settings.directory = get_socket_directory_path();
    settings.module = parse_choice<ModuleUse>(
        module_variable,
        {{"auto", ModuleUse::automatic}, {"require", ModuleUse::require}, {"off", ModuleUse::off}});
    settings.map_files = parse_choice<bool>(map_files_variable, {{"0", false},
                                                                 {"off", false},
                                                                 {"no", false},
                                                                 {"false", false},
                                                                 {"1", true},
                                                                 {"on", true},
                                                                 {"yes", true},
                                                                 {"true", true}});
    parse_paths(settings);
    settings.fault_specification = get_environment_variable("PINBELL_INJECT");
    return settings;
}

}  // namespace pinbell::os
