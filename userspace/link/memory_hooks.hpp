// The private table through which the preload reports changes to the address space.
#pragma once

#include <atomic>

#include "os/address_range.hpp"

struct pinbell_memory_table {
    using AddressRange = pinbell::os::AddressRange;

    /// Makes the change, and returns the part of the candidate range that it has affected.
    using Change = AddressRange (*)(void* context);

    /// While this is false, the functions below need not be called.
    std::atomic<bool> has_regions;
    /// Set by the preload. Otherwise the library listens to a userfaultfd.
    std::atomic<bool> has_hooks;

    /// Calls `change` while nothing accesses the regions in `candidate`. Preserves its errno.
    void (*change_mapping)(AddressRange candidate, pinbell::os::PageState state, Change change,
                           void* context);
    /// Finds the regions that an unobserved munmap has removed entirely.
    void (*probe_regions)();
    /// Delivers the queued messages if they may be for `block`, which `caller` is about to free.
    void (*prepare_free)(AddressRange block, const void* caller);
    /// Returns the pages of the System V segment that is attached at `address`.
    AddressRange (*find_segment)(uint64_t address);
    /// Whether the device is open.
    bool (*has_sparse_files)();
    /// mlockall(MCL_CURRENT), except for pinbell's sparse files. Returns 0 or an errno.
    int (*lock_current_mappings)(bool on_fault);
};

/// Its symbol version names the release, as that of pinbell_private_verbs does.
extern "C" [[gnu::visibility("default")]] pinbell_memory_table pinbell_private_memory;
