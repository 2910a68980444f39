// The opaque pointers of the native API. Any value can be checked, without dereferencing it.
#pragma once

#include "api/c_boundary.hpp"
#include "os/handle.hpp"

// Applications see these as incomplete types.
struct pinbell_cq {};
struct pinbell_device {};
struct pinbell_listener {};
struct pinbell_mapping {};
struct pinbell_stream {};

namespace pinbell::api {

/// `Object` defines `type_name` and `parameter_name` for error messages.
template <class Object, class Opaque>
class Handle : public os::Handle<Object, Opaque> {
public:
    /// Throws unless `handle`, the parameter `name`, is a usable `Object` of this process.
    static Object& find(Opaque* handle, const char* name = Object::parameter_name) {
        Object* object = Handle::try_find(handle);
        if (!object) throw_invalid_handle(handle, name);
        return *object;
    }

private:
    [[noreturn, gnu::cold, gnu::noinline]] static void throw_invalid_handle(const void* handle,
                                                                            const char* name) {
        if (!handle) throw_null_pointer(name);
        os::throw_error(ENOENT,
                        "{} is not a valid {}: {} is unknown, was destroyed, or was created before "
                        "a fork",
                        name, Object::type_name, handle);
    }
};

}  // namespace pinbell::api
