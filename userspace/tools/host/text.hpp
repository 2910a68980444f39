// Terminal output.
#pragma once

#include <string>

namespace pinbell::host {

// "512B" or "1.5GiB": rounded, and without a space, so that table rows split on whitespace.
std::string format_short_size(double bytes);

// Writes and flushes `text`. Throws std::system_error on failure.
void write_stdout(const std::string& text);

}  // namespace pinbell::host
