// This user's permissions and limits, and the memory access paths that result from them.
#pragma once

#include <cstdint>
#include <optional>

#include "doctor/finding.hpp"
#include "doctor/probes.hpp"
#include "os/settings.hpp"

namespace pinbell::doctor {

struct Access {
    std::optional<ProbeFailure> open_failure;
    std::optional<ProbeFailure> pin_failure;
    std::optional<uint64_t> pin_limit_bytes;
    bool is_process_vm_allowed = false;
    os::Settings settings;  // the defaults, if the device does not open
};

// Each is "mapped", "copied", "assisted", or "refused" if registration fails.
struct Paths {
    std::string library_memory;
    std::string ordinary_memory;
    std::string unpinned_memory;  // ordinary memory that the module does not pin
    bool uses_module = false;
};

Access probe_access();
Paths get_paths(const Access& access);

Finding check_device(const Access& access);
Finding check_device_node(const Access& access);
Finding check_memlock(const Access& access);
Finding check_ptrace(const Access& access);
Finding check_settings(const Access& access);

}  // namespace pinbell::doctor
