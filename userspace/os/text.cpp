#include "os/text.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <format>

namespace pinbell::os {
namespace {

std::string format_escape(unsigned char byte) {
    return std::format("\\x{:02x}", byte);
}

/// Returns the length of the UTF-8 sequence at the start of `text`, or 0 if it is invalid.
size_t get_utf8_sequence_bytes(std::string_view text) {
    constexpr std::array<uint32_t, 5> min_code_point_by_length{0, 0, 0x80, 0x800, 0x10000};
    const auto lead = static_cast<unsigned char>(text[0]);
    const size_t length = std::countl_one(lead);
    if (length == 0) return 1;
    if (length == 1 || length > 4 || length > text.size()) return 0;
    uint32_t code_point = lead & (0x7fU >> length);
    for (const unsigned char byte : text.substr(1, length - 1)) {
        if ((byte & 0xc0) != 0x80) return 0;
        code_point = code_point << 6 | (byte & 0x3f);
    }
    const bool is_surrogate = code_point >= 0xd800 && code_point <= 0xdfff;
    const bool is_overlong = code_point < min_code_point_by_length[length];
    return is_surrogate || is_overlong || code_point > 0x10ffff ? 0 : length;
}

}  // namespace

std::string_view trim(std::string_view text) {
    constexpr std::string_view whitespace = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(whitespace), text.size()));
    return text.substr(0, text.find_last_not_of(whitespace) + 1);
}

std::string quote(std::string_view text) {
    std::string result = "'";
    for (; !text.empty(); text.remove_prefix(1)) {
        // UTF-8 encodes the C1 controls, U+0080 to U+009F, as 0xc2 and the code point.
        const bool is_c1_control = text.size() > 1 && text[0] == '\xc2' && (text[1] & 0xe0) == 0x80;
        if (is_c1_control) text.remove_prefix(1);
        const auto byte = static_cast<unsigned char>(text[0]);
        const bool is_control = is_c1_control || byte < ' ' || byte == 0x7f;
        result += is_control ? format_escape(byte) : std::string(1, text[0]);
    }
    return result + "'";
}

std::string escape_to_ascii(std::string_view text) {
    std::string result;
    for (const unsigned char byte : text) {
        const bool is_printable = byte >= ' ' && byte <= '~' && byte != '\\';
        result += is_printable ? std::string(1, static_cast<char>(byte)) : format_escape(byte);
    }
    return result;
}

bool is_valid_utf8(std::string_view text) {
    while (!text.empty()) {
        const size_t length = get_utf8_sequence_bytes(text);
        if (length == 0) return false;
        text.remove_prefix(length);
    }
    return true;
}

}  // namespace pinbell::os
