// Preloaded ahead of ThreadSanitizer. Its symbolizer calls munmap() under the runtime's locks, and
// would deadlock if pinbell's hook took that call into the instrumented library.
#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace {

void* const interceptor = dlsym(RTLD_NEXT, "munmap");

const link_map* find_library(void* address) {
    dl_find_object found{};
    return _dl_find_object(address, &found) == 0 ? found.dlfo_link_map : nullptr;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] int munmap(void* address, size_t length_bytes) {
    if (!interceptor || find_library(__builtin_return_address(0)) == find_library(interceptor))
        return static_cast<int>(syscall(SYS_munmap, address, length_bytes));
    return reinterpret_cast<decltype(&munmap)>(interceptor)(address, length_bytes);
}
