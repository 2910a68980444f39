#include "doctor/doctor.hpp"

#include "doctor/boot.hpp"
#include "doctor/report.hpp"
#include "host/text.hpp"

namespace pinbell::doctor {

bool run_checks(bool json) {
    const Module module = query_module();
    const Access access = probe_access();
    // Listed in the order in which their remedies should be applied.
    const Report report{{{"device", check_device(access)},
                         {"settings", check_settings(access)},
                         {"dkms", check_dkms()},
                         {"installed", check_installed(module)},
                         {"secure-boot", check_secure_boot(module)},
                         {"service", check_service()},
                         {"loaded", check_loaded(module)},
                         {"versions", check_versions(module)},
                         {"node", check_device_node(access)},
                         {"memlock", check_memlock(access)},
                         {"ptrace", check_ptrace(access)}},
                        access.open_failure ? std::nullopt : std::optional(get_paths(access)),
                        access.pin_limit_bytes};
    host::write_stdout(json ? format_json(report) : format_text(report));
    return report.paths.has_value();
}

}  // namespace pinbell::doctor
