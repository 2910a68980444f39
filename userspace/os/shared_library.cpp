#include "os/shared_library.hpp"

#include <dlfcn.h>

#include "os/error.hpp"

namespace pinbell::os {

SharedLibrary::SharedLibrary(const char* name, const char* feature_name)
    : handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
    if (!handle_) throw_error(EOPNOTSUPP, "{} need {}: {}", feature_name, name, dlerror());
}

void* SharedLibrary::find_symbol(const char* name) const {
    void* address = dlsym(handle_, name);
    if (!address) throw_error(EOPNOTSUPP, "a library is too old: {}", dlerror());
    return address;
}

}  // namespace pinbell::os
