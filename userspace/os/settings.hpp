// Settings from the PINBELL_* environment variables.
#pragma once

#include <string>

namespace pinbell::os {

enum class ModuleUse { automatic, require, off };

struct Settings {
    std::string directory;
    ModuleUse module = ModuleUse::automatic;
    bool mapped_path = true;
    bool copied_path = true;
    bool assisted_path = true;  // if false, it is still the fallback
    bool map_files = false;
    std::string fault_specification;  // PINBELL_INJECT, unparsed
};

/// Also applies PINBELL_LOG. An invalid value is logged at any log level, and throws EINVAL.
Settings read_settings();

/// Returns an empty string if `name` is unset.
std::string get_environment_variable(const char* name);

/// Returns PINBELL_DIR, or this user's default.
std::string get_socket_directory_path();

}  // namespace pinbell::os
