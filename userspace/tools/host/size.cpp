#include "host/size.hpp"

#include <array>
#include <cctype>
#include <charconv>
#include <format>

#include "os/error.hpp"

namespace pinbell::host {
namespace {

using os::throw_formatted;

struct Unit {
    char letter;
    const char* symbol;
    size_t bytes;
};

constexpr std::array units{Unit{'t', "TiB", TiB}, Unit{'g', "GiB", GiB}, Unit{'m', "MiB", MiB},
                           Unit{'k', "KiB", KiB}};

size_t parse_unit_bytes(std::string_view text, std::string_view suffix) {
    std::string lower(suffix);
    for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    if (lower.empty() || lower == "b") return 1;
    for (const Unit& unit : units) {
        if (lower[0] != unit.letter) continue;
        const std::string rest = lower.substr(1);
        if (rest.empty() || rest == "ib") return unit.bytes;
        if (rest == "b") {
            throw_formatted("{} is ambiguous; write {} for units of {} bytes, or a byte count",
                            os::quote(text), unit.symbol, unit.bytes);
        }
    }
    throw_formatted(
        "{} is not a size; expected an integer, optionally followed by B, KiB, MiB or GiB",
        os::quote(text));
}

}  // namespace

size_t parse_size(std::string_view text, size_t min_bytes, size_t max_bytes) {
    text = os::trim(text);
    if (text.starts_with('-')) throw_formatted("{} is negative", os::quote(text));
    size_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error == std::errc::invalid_argument) {
        throw_formatted("{} is not a size; examples are 4096, 64k and 1MiB", os::quote(text));
    }
    const size_t unit = parse_unit_bytes(text, os::trim(text.substr(end - text.data())));
    if (error == std::errc::result_out_of_range || number > max_bytes / unit) {
        throw_formatted("{} is over the limit of {}", os::quote(text), format_size(max_bytes));
    }
    if (number * unit < min_bytes) {
        throw_formatted("{} is under the minimum of {}", os::quote(text), format_size(min_bytes));
    }
    return number * unit;
}

std::string format_size(size_t bytes) {
    for (const Unit& unit : units) {
        if (bytes != 0 && bytes % unit.bytes == 0) {
            return std::format("{} {}", bytes / unit.bytes, unit.symbol);
        }
    }
    return std::format("{} B", bytes);
}

}  // namespace pinbell::host
