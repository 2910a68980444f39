// The C API's boundary: converts exceptions to negative errno values, and validates arguments.
#pragma once

#include <pinbell/pinbell.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "os/deadline.hpp"
#include "os/error.hpp"

namespace pinbell::api {

/// For the data path, which has no cancellation point to guard. `body` returns the call's result.
template <class Body>
[[gnu::always_inline]] inline int call_data_path(const char* function_name, Body&& body) noexcept {
    try {
        return body();
    } catch (...) {
        return -os::report_exception(function_name);
    }
}

/// Also disables thread cancellation. `body` returns a count, or void.
template <class Body>
int call_control_path(const char* function_name, Body&& body) noexcept {
    const os::CancelGuard cancel_guard;
    return call_data_path(function_name, [&] {
        if constexpr (std::is_void_v<decltype(body())>) {
            body();
            return 0;
        } else {
            return body();
        }
    });
}

[[noreturn, gnu::cold, gnu::noinline]] void throw_null_pointer(const char* name);

template <class Value>
Value* check_not_null(Value* pointer, const char* name) {
    if (!pointer) throw_null_pointer(name);
    return pointer;
}

template <class Value>
Value& dereference(Value* pointer, const char* name) {
    return *check_not_null(pointer, name);
}

/// Validates a struct that begins with its size. A larger struct from a later release is accepted
/// if its additional fields are zero.
template <class Struct>
Struct& check_struct_size(Struct* pointer, const char* name) {
    if (dereference(pointer, name).size < sizeof(Struct) || pointer->size > 4096)
        os::throw_error(EINVAL, "{}->size is {}; set it to {}", name, pointer->size,
                        sizeof(Struct));
    const std::span trailing_bytes(reinterpret_cast<const char*>(pointer + 1),
                                   pointer->size - sizeof(Struct));
    if (std::ranges::any_of(trailing_bytes, [](char byte) { return byte != 0; }))
        os::throw_error(EINVAL,
                        "{} has non-zero fields beyond the {} bytes that this release supports",
                        name, sizeof(Struct));
    return *pointer;
}

template <class Struct>
void copy_to_caller(Struct* out, const char* name, Struct value) {
    value.size = check_struct_size(out, name).size;
    *out = value;
}

void check_range(const char* name, uint64_t value, uint64_t max_value);
void check_depth(const char* name, uint32_t depth);

/// Throws EINVAL unless `timeout_ms` is PINBELL_FOR_EVER or non-negative.
os::Deadline make_deadline(int timeout_ms);

}  // namespace pinbell::api
