// The module's counters, read through generic netlink.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "uapi/pinbell.h"

namespace pinbell::statistics {

// Indexed by pinbell_attribute. Attributes that an older module does not report are 0.
using DomainCounters = std::array<uint64_t, PINBELL_ATTR_COUNT>;

struct ModuleCounter {
    pinbell_attribute attribute;
    const char* name;
    const char* heading;
    bool is_bytes = false;
};

inline constexpr std::array module_counters{
    ModuleCounter{PINBELL_ATTR_REGIONS, "regions", "REGIONS"},
    ModuleCounter{PINBELL_ATTR_PINNED_BYTES, "pinned_bytes", "PINNED", true},
    ModuleCounter{PINBELL_ATTR_FAILED_PINS, "failed_pins", "FAILED-PINS"},
    ModuleCounter{PINBELL_ATTR_GRANTS, "grants", "GRANTS"},
    ModuleCounter{PINBELL_ATTR_DOORBELLS, "doorbells", "DOORBELLS"},
    ModuleCounter{PINBELL_ATTR_RINGS, "rings", "RINGS"},
    ModuleCounter{PINBELL_ATTR_FAULTS, "faults", "FAULTS"},
    ModuleCounter{PINBELL_ATTR_SCRATCH_FAULTS, "scratch_faults", "SCRATCH"},
    ModuleCounter{PINBELL_ATTR_COPIES, "copies", "COPIES"},
    ModuleCounter{PINBELL_ATTR_COPIED_BYTES, "copied_bytes", "COPIED", true},
};

// Returns the domains visible to this user. Empty if the module is not loaded.
std::optional<std::vector<DomainCounters>> read_module_stats();

}  // namespace pinbell::statistics
