// Probes that make the real calls as this user. Reading the configuration alone would miss seccomp
// filters and security modules.
#pragma once

#include <optional>
#include <string>

#include "os/error.hpp"

namespace pinbell::doctor {

struct ProbeFailure {
    os::ErrorCause cause;  // selects the remedy
    std::string message;   // for display only
};

// Opens pinbell0 through the preload, as a program would. Empty on success.
std::optional<ProbeFailure> probe_device_open();

// Pins one page through the module. Empty on success.
std::optional<ProbeFailure> probe_pinning();

// Whether process_vm_readv and process_vm_writev work between two sibling processes.
bool probe_process_vm();

}  // namespace pinbell::doctor
