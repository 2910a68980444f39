#include "host/text.hpp"

#include <array>
#include <cerrno>
#include <cstdio>
#include <format>
#include <system_error>

namespace pinbell::host {

std::string format_short_size(double bytes) {
    constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < units.size(); ++unit) bytes /= 1024;
    return std::format("{:.{}f}{}", bytes, unit == 0 ? 0 : 1, units[unit]);
}

void write_stdout(const std::string& text) {
    if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
        throw std::system_error(errno, std::generic_category(), "cannot write the report");
}

}  // namespace pinbell::host
