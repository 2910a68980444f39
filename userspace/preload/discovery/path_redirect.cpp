#include "preload/discovery/path_redirect.hpp"

#include <dlfcn.h>

#include <cstdio>
#include <string_view>

#include "verbs/entry_points.hpp"

namespace pinbell::discovery {
namespace {

/// Returns the rest of `text` after `prefix`, or null. Calls no library function, because a
/// sanitizer's interceptors may not be initialised yet.
const char* strip_prefix(const char* prefix, const char* text) {
    for (; *prefix != '\0'; ++prefix, ++text) {
        if (*text != *prefix) return nullptr;
    }
    return text;
}

bool is_device_node(const char* path) {
    const char* name = strip_prefix("/dev/infiniband/", path);
    const char* rest = name ? strip_prefix(pinbell_private_verbs.device->dev_name, name) : nullptr;
    return rest && *rest == '\0';
}

const char* strip_sysfs_prefix(const char* path) {
    const char* rest = strip_prefix(pinbell_private_verbs.device->ibdev_path, path);
    return rest && (*rest == '\0' || *rest == '/') ? rest : nullptr;
}

/// The result is empty, or ends in a slash.
std::string_view get_preload_directory() {
    Dl_info own{};
    if (dladdr(reinterpret_cast<void*>(&get_preload_directory), &own) == 0) return "";
    const std::string_view file = own.dli_fname;
    return file.substr(0, file.rfind('/') + 1);
}

/// Returns false if the path is too long.
bool make_sibling_path(const char* name, const char* rest, Path& storage) {
    const std::string_view directory = get_preload_directory();
    const size_t length =
        std::snprintf(storage.data(), storage.size(), "%.*s%s%s",
                      static_cast<int>(directory.size()), directory.data(), name, rest);
    return length < storage.size();
}

}  // namespace

const char* get_verbs_shim_path() {
    static const Path path = [] {
        Path storage;
        make_sibling_path(PINBELL_VERBS_LIBRARY, "", storage);
        return storage;
    }();
    return path.data();
}

bool is_redirected_path(const char* path) {
    return path && (is_device_node(path) || strip_sysfs_prefix(path));
}

const char* redirect_path(const char* path, Path& storage) {
    // UCX checks for a readable and writable character device, but never opens it.
    if (is_device_node(path)) return "/dev/null";
    return make_sibling_path(PINBELL_SYSFS_DIRECTORY, strip_sysfs_prefix(path), storage)
               ? storage.data()
               : path;
}

}  // namespace pinbell::discovery
