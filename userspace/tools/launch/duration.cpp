#include "launch/duration.hpp"

#include <charconv>
#include <map>

#include "os/error.hpp"

namespace pinbell::launch {

std::chrono::milliseconds parse_duration(std::string_view text) {
    static const std::map<std::string_view, double> unit_ms{{"", 1e3},  {"ms", 1},    {"s", 1e3},
                                                            {"m", 6e4}, {"min", 6e4}, {"h", 3.6e6}};
    text = os::trim(text);
    double number = 0;
    const char* end = std::from_chars(text.begin(), text.end(), number).ptr;
    const auto unit = unit_ms.find(os::trim({end, text.end()}));
    const double ms = unit == unit_ms.end() ? 0 : number * unit->second;
    if (!(ms >= 100 && ms <= 24 * 3.6e6))
        os::throw_formatted("{} is not a duration from 100ms to 24h; examples are 30, 1.5s and 5m",
                            os::quote(text));
    return std::chrono::milliseconds(static_cast<int64_t>(ms));
}

}  // namespace pinbell::launch
