#include "doctor/module.hpp"

#include <libkmod.h>

#include <format>
#include <map>
#include <memory>
#include <stdexcept>

#include "doctor/system_info.hpp"
#include "host/device_node.hpp"

namespace pinbell::doctor {
namespace {

std::map<std::string, std::string> read_module_info(const kmod_module* module) {
    std::map<std::string, std::string> fields;
    kmod_list* list = nullptr;
    kmod_module_get_info(module, &list);
    for (kmod_list* entry = list; entry; entry = kmod_list_next(list, entry))
        fields[kmod_module_info_get_key(entry)] = kmod_module_info_get_value(entry);
    kmod_module_info_free_list(list);
    return fields;
}

std::optional<ModuleFile> find_installed_file(const kmod_module* module) {
    const char* path = kmod_module_get_path(module);
    if (!path || !is_existing_path(path)) return std::nullopt;
    auto fields = read_module_info(module);
    return ModuleFile{{fields["version"], fields["srcversion"]}, path, fields.contains("sig_id")};
}

std::optional<ModuleBuild> find_loaded_build(const kmod_module* module) {
    if (kmod_module_get_initstate(module) != KMOD_MODULE_LIVE) return std::nullopt;
    return ModuleBuild{read_first_line("/sys/module/pinbell/version"),
                       read_first_line("/sys/module/pinbell/srcversion")};
}

bool is_different_build(const ModuleBuild& one, const ModuleBuild& other) {
    return one.version != other.version || one.source_digest != other.source_digest;
}

}  // namespace

Module query_module() {
    const std::unique_ptr<kmod_ctx, kmod_ctx* (*)(kmod_ctx*)> kmod(kmod_new(nullptr, nullptr),
                                                                   kmod_unref);
    if (kmod) kmod_set_log_priority(kmod.get(), 0);
    kmod_module* found = nullptr;
    if (!kmod || kmod_module_new_from_name(kmod.get(), "pinbell", &found) < 0)
        throw std::runtime_error("libkmod cannot read this machine's module configuration");
    const std::unique_ptr<kmod_module, kmod_module* (*)(kmod_module*)> module(found,
                                                                              kmod_module_unref);
    return {find_installed_file(found), find_loaded_build(found)};
}

Finding check_installed(const Module& module) {
    const std::string release = get_running_kernel().release;
    if (module.installed) return {Status::ok, module.installed->path};
    if (module.loaded && !is_existing_path("/lib/modules/" + release))
        return {Status::note, "the kernel's modules are not visible here, as in a container"};
    return {Status::warning,
            std::format("the module is not installed for Linux {}{}", release,
                        module.loaded ? ", so it will not load at the next boot" : ""),
            is_existing_path("/var/lib/dkms/pinbell")
                ? "run 'sudo dkms autoinstall', then 'sudo depmod'"
                : host::get_install_module_remedy()};
}

Finding check_loaded(const Module& module) {
    if (module.loaded) return {Status::ok, "version " + module.loaded->version};
    return {Status::warning, "the module is not loaded, so peers cannot map ordinary memory",
            (module.installed ? "" : "once it is installed, ") + host::get_load_module_remedy()};
}

Finding check_versions(const Module& module) {
    const auto& [installed, loaded] = module;
    if (!installed && !loaded) return {Status::note, "there is no module to compare"};
    if (installed && loaded && is_different_build(*installed, *loaded)) {
        return {
            Status::warning,
            std::format("the loaded module ({}) is a different build from the installed one ({})",
                        loaded->version, installed->version),
            "when 'sudo pinbell stat' shows no process, run 'sudo systemctl restart "
            "pinbell.service', or without systemd 'sudo rmmod pinbell && sudo modprobe "
            "pinbell'"};
    }
    const std::string& version = loaded ? loaded->version : installed->version;
    if (version == PINBELL_VERSION)
        return {Status::ok, "the module and this program are " + version};
    return {Status::warning,
            std::format("the module is {} and this program {}", version, PINBELL_VERSION),
            "install pinbell and pinbell-dkms (deb) or pinbell-kmod (rpm) from the same release"};
}

}  // namespace pinbell::doctor
