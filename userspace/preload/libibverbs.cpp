// Loads libibverbs on the first call, after the application has loaded its own copy, if any. A
// link-time dependency would load the system's first, and break plug-ins that bundle a newer one.
#include "preload/discovery/next_symbol.hpp"
#include "preload/dispatch.hpp"

// A failure is not cached: it may be a transient EMFILE.
void* find_in_libibverbs(const char* name) {
    static constinit std::atomic<void*> loaded = nullptr;
    void* library = loaded;
    if (!library)
        loaded = library = pinbell::discovery::next_dlopen.get()("libibverbs.so.1", RTLD_NOW);
    return library ? dlsym(library, name) : nullptr;
}
