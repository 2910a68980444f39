// Validation of the channels, ids, events and other pointers that the application passes in.
#pragma once

#include <rdma/rdma_cma.h>

#include "os/error.hpp"
#include "os/handle.hpp"

namespace pinbell::cm {

/// Throws EINVAL if `pointer`, the parameter `name`, is null.
template <class Value>
Value& dereference(Value* pointer, const char* name) {
    if (!pointer) os::throw_error(EINVAL, "{} is null", name);
    return *pointer;
}

/// Throws EINVAL unless `handle` is a usable `Object`.
template <class Object, class Public>
Object& get_object(Public* handle) {
    auto& object = static_cast<Object&>(dereference(handle, Object::type_name));
    if (object.is_usable()) return object;
    os::throw_error(EINVAL, "the {} {}", Object::type_name,
                    object.is_inherited() ? "belongs to the parent; create a new one after fork"
                                          : "was destroyed");
}

}  // namespace pinbell::cm
