// Redirects pinbell0's paths in /dev and /sys, which no kernel driver provides.
#pragma once

#include <array>
#include <climits>

namespace pinbell::discovery {

using Path = std::array<char, PATH_MAX>;

/// Whether `path`, which may be null, is pinbell0's device node or is in its sysfs directory.
bool is_redirected_path(const char* path);

/// Returns the replacement for such a path. The result may point into `storage`.
const char* redirect_path(const char* path, Path& storage);

const char* get_verbs_shim_path();

}  // namespace pinbell::discovery
