#include "api/c_boundary.hpp"

#include <bit>

namespace pinbell::api {

void throw_null_pointer(const char* name) {
    os::throw_error(EFAULT, "{} is null", name);
}

void check_range(const char* name, uint64_t value, uint64_t max_value) {
    if (value > max_value) os::throw_error(EINVAL, "{} is {}; use 0 to {}", name, value, max_value);
}

void check_depth(const char* name, uint32_t depth) {
    if (std::has_single_bit(depth) && depth >= PINBELL_MIN_DEPTH && depth <= PINBELL_MAX_DEPTH)
        return;
    os::throw_error(EINVAL, "{} is {}; use a power of two from {} to {}", name, depth,
                    int{PINBELL_MIN_DEPTH}, int{PINBELL_MAX_DEPTH});
}

os::Deadline make_deadline(int timeout_ms) {
    if (timeout_ms == PINBELL_FOR_EVER) return os::Deadline::never();
    if (timeout_ms < 0)
        os::throw_error(EINVAL, "timeout_ms is {}; use 0 or more, or PINBELL_FOR_EVER", timeout_ms);
    return os::Deadline(std::chrono::milliseconds(timeout_ms));
}

}  // namespace pinbell::api

const char* pinbell_last_error() {
    return pinbell::os::get_last_error();
}

/// The cause code of pinbell_last_error(). `pinbell doctor` resolves it with dlsym().
extern "C" [[gnu::visibility("default")]] pinbell::os::ErrorCause pinbell_private_get_last_cause() {
    return pinbell::os::get_last_cause();
}
