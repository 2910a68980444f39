#pragma once

#include <cerrno>
#include <cstring>
#include <format>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace pinbell::validation {

// A fatal error, whose message is printed to the user.
class Failure : public std::runtime_error {
public:
    template <class... Args>
    explicit Failure(std::format_string<Args...> format, Args&&... args)
        : std::runtime_error(std::format(format, std::forward<Args>(args)...)) {}
};

// An error completion, whose cause may lie in the other process.
class CompletionFailure : public Failure {
public:
    using Failure::Failure;
};

[[noreturn]] inline void throw_system_failure(std::string_view call, int error = errno) {
    throw Failure("{} failed: {}", call, std::strerror(error));
}

}  // namespace pinbell::validation
