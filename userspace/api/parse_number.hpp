// Numbers in environment variables, device names and addresses.
#pragma once

#include <cstdint>
#include <string_view>

namespace pinbell::api {

/// Parses decimal, or hexadecimal after 0x. Throws EINVAL, with `name` and the valid range.
uint32_t parse_number(std::string_view name, std::string_view text, uint32_t max_value);

/// Returns `default_value` if the variable is unset or blank.
uint32_t read_environment_number(const char* variable, uint32_t default_value, uint32_t max_value);

}  // namespace pinbell::api
