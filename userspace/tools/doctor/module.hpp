// The installed and the loaded module, queried through libkmod.
#pragma once

#include <optional>

#include "doctor/finding.hpp"

namespace pinbell::doctor {

struct ModuleBuild {
    std::string version;
    std::string source_digest;  // srcversion
};

struct ModuleFile : ModuleBuild {
    std::string path;
    bool is_signed = false;
};

struct Module {
    std::optional<ModuleFile> installed;  // for the running kernel
    std::optional<ModuleBuild> loaded;
};

Module query_module();

Finding check_installed(const Module& module);
Finding check_loaded(const Module& module);
// Compares the loaded module, the installed module and this program.
Finding check_versions(const Module& module);

}  // namespace pinbell::doctor
