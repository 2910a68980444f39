#include "doctor/boot.hpp"

#include <algorithm>
#include <cstring>
#include <format>

#include "doctor/system_info.hpp"
#include "host/directory.hpp"

namespace pinbell::doctor {
namespace {

namespace fs = std::filesystem;
using host::list_directory_entries;

// Read directly: `dkms status` takes a second, and its wording changes between releases.
constexpr const char* dkms_tree = "/var/lib/dkms/pinbell";

// Empty if no version is registered with DKMS.
std::string find_newest_dkms_version() {
    std::string newest;
    for (const fs::path& entry : list_directory_entries(dkms_tree)) {
        const std::string version = entry.filename();
        if (is_existing_path(entry / "source") && strverscmp(version.c_str(), newest.c_str()) > 0)
            newest = version;
    }
    return newest;
}

// DKMS marks an installation with a link to VERSION/RELEASE/MACHINE.
std::string find_installed_dkms_version(const utsname& kernel) {
    std::error_code ignored_error;
    const fs::path target = fs::read_symlink(
        std::format("{}/kernel-{}-{}", dkms_tree, kernel.release, kernel.machine), ignored_error);
    return target.empty() ? "" : target.begin()->string();
}

std::string get_install_headers_command(const std::string& release) {
    if (is_existing_path("/etc/debian_version"))
        return "sudo apt-get install linux-headers-" + release;
    // A variant's rpm has another name, such as kernel-64k-devel, but provides this capability.
    return std::format(R"(sudo dnf install "kernel-devel-uname-r = {}")", release);
}

// Returns why the kernel requires signed modules. Empty if it accepts unsigned modules.
std::string get_signature_requirement() {
    constexpr const char* variable =
        "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";
    // Four bytes of attributes come before the value.
    if (const std::string bytes = read_first_line(variable); bytes.size() > 4 && bytes[4] == 1)
        return "Secure Boot is on";
    const std::string lockdown = read_first_line("/sys/kernel/security/lockdown");
    if (!lockdown.empty() && lockdown.find("[none]") == std::string::npos)
        return "the kernel is locked down";
    if (read_first_line("/sys/module/module/parameters/sig_enforce") == "Y")
        return "the kernel enforces module signatures";
    return "";
}

std::string get_enroll_key_remedy() {
    constexpr const char* ubuntu_key = "/var/lib/shim-signed/mok/MOK.der";
    return std::format("run 'sudo mokutil --import {}', reboot, and confirm at the console",
                       is_existing_path(ubuntu_key) ? ubuntu_key : "/var/lib/dkms/mok.pub");
}

bool is_service_enabled() {
    return std::ranges::any_of(list_directory_entries("/etc/systemd/system"),
                               [](const fs::path& directory) {
                                   return directory.extension() == ".wants" &&
                                          is_existing_path(directory / "pinbell.service");
                               });
}

}  // namespace

Finding check_dkms() {
    const std::string version = find_newest_dkms_version();
    if (version.empty()) return {Status::note, "DKMS does not manage the module here"};
    const utsname kernel = get_running_kernel();
    const std::string release = kernel.release;
    if (find_installed_dkms_version(kernel) == version)
        return {Status::ok, std::format("pinbell/{} is installed for Linux {}", version, release)};

    const std::string install = std::format("sudo dkms install pinbell/{}", version);
    if (!is_existing_path("/lib/modules/" + release + "/build/Makefile")) {
        return {Status::warning, std::format("the headers of Linux {} are missing", release),
                std::format("run '{} && {}'", get_install_headers_command(release), install)};
    }
    const std::string log = std::format("{}/{}/build/make.log", dkms_tree, version);
    return {Status::warning,
            std::format("pinbell/{} is not installed for Linux {}{}", version, release,
                        is_existing_path(log) ? "; a build failed; see " + log : ""),
            std::format("run '{}'", install)};
}

Finding check_secure_boot(const Module& module) {
    const std::string requirement = get_signature_requirement();
    if (requirement.empty()) return {Status::ok, "the kernel accepts unsigned modules"};
    if (module.loaded) return {Status::ok, requirement + ", and the module was accepted"};
    if (!module.installed)
        return {Status::note, requirement + ", so the module will need a signature"};
    if (module.installed->is_signed) {
        return {Status::warning,
                requirement + "; the module is signed, but its key may not be enrolled",
                "if loading fails with 'Key was rejected', " + get_enroll_key_remedy()};
    }
    return {Status::warning, requirement + ", and the module is not signed",
            std::format("have DKMS sign it with 'sudo dkms build --force pinbell/{0} && sudo dkms "
                        "install --force pinbell/{0}'; then {1}",
                        module.installed->version, get_enroll_key_remedy())};
}

Finding check_service() {
    if (is_service_enabled()) return {Status::ok, "pinbell.service is enabled"};
    for (const fs::path directory : {"/etc", "/lib", "/usr/lib", "/usr/local/lib"}) {
        if (is_existing_path(directory / "systemd/system/pinbell.service")) {
            return {Status::warning,
                    "pinbell.service is disabled, so a boot will not load the module",
                    "run 'sudo systemctl enable --now pinbell.service'"};
        }
    }
    return {Status::note, "pinbell.service is not installed here"};
}

}  // namespace pinbell::doctor
