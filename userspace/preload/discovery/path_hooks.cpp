// Interposes the calls with which clients probe for the device in /dev and /sys.
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "preload/discovery/next_symbol.hpp"
#include "preload/discovery/path_redirect.hpp"
#include "preload/dispatch.hpp"

namespace {

using namespace pinbell::discovery;

#if defined(__x86_64__)
constexpr const char* oldest_glibc = "GLIBC_2.2.5";
#else
constexpr const char* oldest_glibc = "GLIBC_2.17";  // arm64 and ppc64le
#endif

constinit NextSymbol<int(const char*, int)> next_access("access");
constinit NextSymbol<int(const char*, struct stat*)> next_stat("stat");
constinit NextSymbol<int(int, const char*, struct stat*)> next_xstat("__xstat", oldest_glibc);
constinit NextSymbol<int(const char*, struct stat64*)> next_stat64("stat64");
constinit NextSymbol<int(int, const char*, int, unsigned, struct statx*)> next_statx("statx");
constinit NextSymbol<DIR*(const char*)> next_opendir("opendir");

// A lookup at the first call could be in a signal handler, or would clear a pending dlerror.
[[gnu::constructor]] void resolve_path_calls() {
    next_access.get();
    next_stat.get();
    next_xstat.get();
    next_stat64.get();
    next_statx.get();
    next_opendir.get();
}

// Not inlined, so that other paths do not pay for the PATH_MAX stack buffer.
template <class Call>
[[gnu::cold, gnu::noinline]] auto call_with_redirected_path(const char* path, Call call) {
    Path storage;
    return call(redirect_path(path, storage));
}

template <class Call>
auto call_with_redirect(const char* path, Call call) {
    return is_redirected_path(path) ? call_with_redirected_path(path, call) : call(path);
}

}  // namespace

// UCX.

EXPORT int access(const char* path, int mode) noexcept {
    return call_with_redirect(path,
                              [=](const char* file) { return next_access.get()(file, mode); });
}

EXPORT int stat(const char* path, struct stat* status) noexcept {
    return call_with_redirect(path,
                              [=](const char* file) { return next_stat.get()(file, status); });
}

// The symbol behind stat() in a program built for glibc before 2.33, as conda-forge's are.
EXPORT int __xstat(int layout, const char* path, struct stat* status) noexcept {
    return call_with_redirect(
        path, [=](const char* file) { return next_xstat.get()(layout, file, status); });
}

// rdma-core's tests: Python's os.path.exists, and then ls.

EXPORT int stat64(const char* path, struct stat64* status) noexcept {
    return call_with_redirect(path,
                              [=](const char* file) { return next_stat64.get()(file, status); });
}

EXPORT int statx(int directory, const char* path, int flags, unsigned mask,
                 struct statx* status) noexcept {
    return call_with_redirect(path, [=](const char* file) {
        return next_statx.get()(directory, file, flags, mask, status);
    });
}

EXPORT DIR* opendir(const char* path) {
    return call_with_redirect(path, [](const char* file) { return next_opendir.get()(file); });
}
