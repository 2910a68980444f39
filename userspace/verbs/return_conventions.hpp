// Translates exceptions to rdma-core's return conventions.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "verbs/protection_domain.hpp"

namespace pinbell::verbs {

/// Returns 0 or an errno value, which it also stores in errno.
template <class Body>
int call_returning_errno(const char* operation, Body&& body) {
    const int error = os::catch_to_errno(operation, body);
    if (error != 0) errno = error;
    return error;
}

template <class Body>
int call_returning_minus_one(const char* operation, Body&& body) {
    return call_returning_errno(operation, body) == 0 ? 0 : -1;
}

/// Returns the result of `body`, or null or zero with errno set.
template <class Body>
auto call_returning_value(const char* operation, Body&& body) {
    decltype(body()) value{};
    call_returning_errno(operation, [&] { value = body(); });
    return value;
}

template <class Object, class... Arguments>
Object* create_in_pd(const char* operation, ibv_pd* pd, const Arguments&... arguments) {
    return call_returning_value(operation, [&] {
        return get_context(pd->context)
            .create<Object>(get_object<ProtectionDomain>(pd), arguments...);
    });
}

/// A child's exit handlers may destroy what it inherited; the parent's objects are not touched.
template <class Object, class Public>
int destroy(const char* operation, Public* handle) {
    if (static_cast<Object*>(handle)->is_inherited()) return 0;
    return call_returning_errno(
        operation, [&] { get_context(handle->context).destroy(get_object<Object>(handle)); });
}

/// Honours `size`, since the caller may be built against another rdma-core release.
template <class Attributes>
void copy_to_caller(void* out, size_t size, const Attributes& attributes) {
    std::memset(out, 0, size);
    std::memcpy(out, &attributes, std::min(size, sizeof attributes));
}

/// Queries have no side effects, so a forked child may use its parent's context for them.
inline Device& get_device_for_query(ibv_context* handle) {
    const Context& context = *Context::from_ibv_context(handle);
    return (context.is_inherited() ? context : get_context(handle)).get_device();
}

inline const Address& get_port_address(ibv_context* context) {
    return get_device_for_query(context).get_address();
}

/// Sets the function pointers that libibverbs' inline functions call.
void install_context_ops(verbs_context& ops);

}  // namespace pinbell::verbs
