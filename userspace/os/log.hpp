// Logging to standard error, one line per message.
#pragma once

#include <format>
#include <string_view>

namespace pinbell::os {

enum class LogLevel { off, warn, info };

void set_log_level(LogLevel level);

/// Writes a line if `level` is enabled. A message at LogLevel::off is always written.
[[gnu::cold, gnu::noinline]] void log_message(LogLevel level, std::string_view format,
                                              std::format_args arguments) noexcept;

template <class... Args>
void log_warning(std::format_string<Args...> format, Args&&... arguments) noexcept {
    log_message(LogLevel::warn, format.get(), std::make_format_args(arguments...));
}

template <class... Args>
void log_info(std::format_string<Args...> format, Args&&... arguments) noexcept {
    log_message(LogLevel::info, format.get(), std::make_format_args(arguments...));
}

}  // namespace pinbell::os
