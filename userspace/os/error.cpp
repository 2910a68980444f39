#include "os/error.hpp"

#include <pthread.h>

#include <array>

namespace pinbell::os {
namespace {

// A fixed buffer, so that recording ENOMEM does not allocate.
thread_local std::array<char, 512> last_error;
thread_local ErrorCause last_cause = ErrorCause::unknown;

}  // namespace

void throw_errno(std::string_view operation, ErrorCause cause) {
    const int error_number = errno;
    throw_error(cause, error_number, "cannot {}: {}{}", operation,
                std::generic_category().message(error_number),
                error_number == EMFILE ? "; raise `ulimit -n`" : "");
}

const char* get_last_error() {
    return last_error.data();
}

ErrorCause get_last_cause() {
    return last_cause;
}

int set_last_error(int error_number, const char* function_name, const char* message) noexcept {
    size_t length = 0;
    for (const std::string_view part : {function_name, ": ", message})
        length += part.copy(&last_error[length], last_error.size() - 1 - length);
    last_error[length] = '\0';
    last_cause = ErrorCause::unknown;
    return error_number;
}

int report_exception(const char* function_name) noexcept {
    int error_number = 0;
    try {
        throw;
    } catch (const Error& error) {
        error_number = set_last_error(error.get_errno(), function_name, error.what());
        last_cause = error.get_cause();
    } catch (const std::system_error& error) {
        error_number = set_last_error(error.code().value(), function_name, error.what());
    } catch (...) {
        error_number = set_last_error(ENOMEM, function_name, "out of memory");
    }
    log_warning("{}", get_last_error());
    return error_number;
}

CancelGuard::CancelGuard() {
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous_state_);
}

CancelGuard::~CancelGuard() {
    pthread_setcancelstate(previous_state_, nullptr);
}

}  // namespace pinbell::os
