// Error reporting for the control path. The data path (posting and polling) never throws.
#pragma once

#include <cerrno>
#include <cstdint>
#include <format>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "os/log.hpp"
#include "os/text.hpp"

namespace pinbell::os {

/// Identifies a failure that has its own remedy, which errno alone does not. Code that reacts to an
/// error tests this, never the message.
enum class ErrorCause : uint8_t {
    unknown,
    libpinbell_missing,   // the preload or libpinbell cannot be loaded
    proc_not_mounted,     // /proc is not mounted
    socket_directory,     // PINBELL_DIR cannot be used
    module_setting,       // PINBELL_MODULE is invalid, or is `require` and cannot be met
    paths_setting,        // PINBELL_PATHS is invalid
    log_setting,          // PINBELL_LOG is invalid
    map_files_setting,    // PINBELL_MAP_FILES is invalid
    inject_setting,       // PINBELL_INJECT is invalid
    file_size_limit,      // RLIMIT_FSIZE
    descriptor_limit,     // RLIMIT_NOFILE
    address_space_limit,  // RLIMIT_AS
    memlock_limit,        // RLIMIT_MEMLOCK
};

/// A std::system_error, so it may leave the tensor library's C++ API untranslated.
class Error : public std::system_error {
public:
    /// EMFILE always has the cause `descriptor_limit`, whichever operation failed.
    Error(int error_number, const std::string& message, ErrorCause cause = ErrorCause::unknown)
        : std::system_error(error_number, std::generic_category()),
          message_(message),
          cause_(error_number == EMFILE ? ErrorCause::descriptor_limit : cause) {}

    /// Exactly the constructor's `message`.
    const char* what() const noexcept override { return message_.what(); }
    int get_errno() const { return code().value(); }
    ErrorCause get_cause() const { return cause_; }

private:
    std::runtime_error message_;  // copying it cannot throw, unlike a std::string
    ErrorCause cause_;
};

template <class... Args>
[[noreturn]] void throw_error(int error_number, std::format_string<Args...> format,
                              Args&&... arguments) {
    throw Error(error_number, std::format(format, std::forward<Args>(arguments)...));
}

template <class... Args>
[[noreturn]] void throw_error(ErrorCause cause, int error_number,
                              std::format_string<Args...> format, Args&&... arguments) {
    throw Error(error_number, std::format(format, std::forward<Args>(arguments)...), cause);
}

/// For code whose callers expect a standard exception or their own, and no errno.
template <class Exception = std::invalid_argument, class... Args>
[[noreturn]] void throw_formatted(std::format_string<Args...> format, Args&&... arguments) {
    throw Exception(std::format(format, std::forward<Args>(arguments)...));
}

/// Throws the current errno, with the message "cannot `operation`: <strerror>".
[[noreturn]] void throw_errno(std::string_view operation, ErrorCause cause = ErrorCause::unknown);

/// Returns the `result` of a system call, or calls throw_errno() if it is negative.
template <class Result>
Result check_syscall(Result result, std::string_view operation,
                     ErrorCause cause = ErrorCause::unknown) {
    if (result < 0) throw_errno(operation, cause);
    return result;
}

// The last error is per thread and per binary: only libpinbell's copy is pinbell_last_error().

/// Returns "function_name: message".
const char* get_last_error();
ErrorCause get_last_cause();
/// Returns `error_number`.
[[gnu::noinline]] int set_last_error(int error_number, const char* function_name,
                                     const char* message) noexcept;

/// Logs the exception being handled, makes it the last error, and returns its errno.
int report_exception(const char* function_name) noexcept;

/// Disables thread cancellation, so that pthread_cancel() cannot unwind a partial state change.
class CancelGuard {
public:
    CancelGuard();
    ~CancelGuard();
    CancelGuard(const CancelGuard&) = delete;
    CancelGuard& operator=(const CancelGuard&) = delete;

private:
    int previous_state_ = 0;
};

/// The exception boundary of a C entry point. Runs `body`, and returns 0 or its exception's errno.
template <class Body>
int catch_to_errno(const char* function_name, Body&& body) noexcept {
    const CancelGuard cancel_guard;
    try {
        body();
        return 0;
    } catch (...) {
        return report_exception(function_name);
    }
}

}  // namespace pinbell::os
