// An application that dlopens libibverbs, as NCCL does, resolves symbols in that handle, which
// bypasses a preload. It gets the handle of an empty shim library instead, which depends on the
// preload and then on libibverbs, so that dlsym() finds pinbell's functions first.
#include <cstring>

#include "preload/discovery/next_symbol.hpp"
#include "preload/discovery/path_redirect.hpp"
#include "preload/dispatch.hpp"

namespace {

using pinbell::discovery::next_dlopen;

bool is_libibverbs_path(const char* path) {
    if (!path) return false;
    const char* slash = std::strrchr(path, '/');
    const char* name = slash ? slash + 1 : path;
    return std::strcmp(name, "libibverbs.so") == 0 || std::strcmp(name, "libibverbs.so.1") == 0;
}

bool is_loaded(const char* path) {
    void* library = next_dlopen.get()(path, RTLD_LAZY | RTLD_NOLOAD);
    if (library) dlclose(library);
    return library != nullptr;
}

}  // namespace

// This must be a tail call: the loader takes RUNPATH and $ORIGIN from the return address.
EXPORT void* dlopen(const char* path, int flags) noexcept {
    // RTLD_NOLOAD asks about libibverbs, not about the shim.
    if (is_libibverbs_path(path) && ((flags & RTLD_NOLOAD) == 0 || is_loaded(path))) {
        path = pinbell::discovery::get_verbs_shim_path();
        flags &= ~RTLD_NOLOAD;
    }
    return next_dlopen.get()(path, flags);
}
