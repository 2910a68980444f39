// Number parsers. They return no value for invalid text, and the caller throws its own exception.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>
#include <system_error>

namespace pinbell::os {

/// Parses all of `text`: no whitespace, plus sign or base prefix is allowed. `options` are those of
/// std::from_chars, such as a base.
template <class Number>
std::optional<Number> parse_number(std::string_view text, auto... options) {
    Number number{};
    const char* const end = text.data() + text.size();
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the length is passed too
    const auto result = std::from_chars(text.data(), end, number, options...);
    if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
    return number;
}

/// Parses decimal digits, for a value in [min, max].
inline std::optional<uint64_t> parse_unsigned(std::string_view text, uint64_t min, uint64_t max) {
    const auto number = parse_number<uint64_t>(text);
    return number && *number >= min && *number <= max ? number : std::nullopt;
}

/// Parses decimal digits, or hexadecimal digits after "0x" or "0X", for a value in [0, max].
inline std::optional<uint64_t> parse_decimal_or_hex(std::string_view text, uint64_t max) {
    const bool is_hex = text.starts_with("0x") || text.starts_with("0X");
    const auto number = parse_number<uint64_t>(text.substr(is_hex ? 2 : 0), is_hex ? 16 : 10);
    return number && *number <= max ? number : std::nullopt;
}

}  // namespace pinbell::os
