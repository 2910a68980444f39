#include "api/parse_number.hpp"

#include "os/error.hpp"
#include "os/parse.hpp"
#include "os/settings.hpp"

namespace pinbell::api {

uint32_t parse_number(std::string_view name, std::string_view text, uint32_t max_value) {
    const auto number = os::parse_decimal_or_hex(os::trim(text), max_value);
    if (!number) os::throw_error(EINVAL, "{} is {}; use 0 to {}", name, os::quote(text), max_value);
    return static_cast<uint32_t>(*number);
}

uint32_t read_environment_number(const char* variable, uint32_t default_value, uint32_t max_value) {
    const std::string text = os::get_environment_variable(variable);
    return os::trim(text).empty() ? default_value : parse_number(variable, text, max_value);
}

}  // namespace pinbell::api
