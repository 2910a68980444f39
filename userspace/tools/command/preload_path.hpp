#pragma once

#include <filesystem>

namespace pinbell::command {

// Returns a path, valid in LD_PRELOAD, to the preload installed with this executable. Throws if the
// preload is missing.
std::filesystem::path find_preload_path();

}  // namespace pinbell::command
