// Dispatches a libibverbs call to pinbell0 or to the real library.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cerrno>

#include "verbs/entry_points.hpp"

// The header's inline wrappers, which hide the exported functions.
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

#define EXPORT extern "C" [[gnu::visibility("default")]]

/// Returns null if libibverbs cannot be loaded, or lacks the symbol.
void* find_in_libibverbs(const char* name);

/// libibverbs' definition of a function, or null.
#define REAL(function)                                                \
    ([] {                                                             \
        static constinit std::atomic<void*> found = nullptr;          \
        if (!found) found = find_in_libibverbs(#function);            \
        return reinterpret_cast<decltype(&(function))>(found.load()); \
    }())

/// Calls libibverbs' function, or returns `failure` if it lacks it.
#define REAL_OR(failure, function, ...) \
    (REAL(function) ? REAL(function)(__VA_ARGS__) : fail_with_errno(EOPNOTSUPP, failure))

/// REAL_OR for a call that pinbell0 does not support.
#define ONLY_REAL(failure, function, object, ...)                     \
    (is_pinbell_object(object) ? fail_with_errno(EOPNOTSUPP, failure) \
                               : REAL_OR(failure, function, object __VA_OPT__(, ) __VA_ARGS__))

/// Selects `name` from pinbell's table, or libibverbs' ibv_`name`.
#define DISPATCH(object, name) \
    (is_pinbell_object(object) ? pinbell_private_verbs.name : REAL(ibv_##name))

template <class Result>
Result fail_with_errno(int error, Result result) {
    errno = error;
    return result;
}

inline bool is_pinbell_object(const ibv_device* device) {
    return device == pinbell_private_verbs.device;
}

inline bool is_pinbell_object(const ibv_context* context) {
    return context && is_pinbell_object(context->device);
}

template <class Object>
bool is_pinbell_object(const Object* object) {
    return object && is_pinbell_object(object->context);
}
