// Directory listing that is safe under memory pressure and inside allocator hooks.
#pragma once

#include <string>
#include <vector>

namespace pinbell::os {

/// Returns the names that do not begin with a dot, or none if `path` does not exist. `path` is
/// relative to `base_fd`, which may be AT_FDCWD.
std::vector<std::string> list_directory(int base_fd, const char* path);

}  // namespace pinbell::os
