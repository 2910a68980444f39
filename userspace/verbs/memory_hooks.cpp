#include "link/memory_hooks.hpp"

#include "link/region_monitor.hpp"
#include "os/address_space.hpp"
#include "verbs/device.hpp"

// The linker defines these at the ends of this library's code.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], __etext[];

namespace pinbell::verbs {
namespace {

using os::AddressRange;

void change_mapping(AddressRange candidate, os::PageState state,
                    pinbell_memory_table::Change change, void* context) {
    int error = errno;
    {
        link::MappingChange guard(candidate, state, link::revocation_timeout);
        errno = error;
        const AddressRange changed = change(context);
        error = errno;
        guard.commit(changed);
    }
    errno = error;
}

void probe_regions() {
    const int error = errno;
    link::MappingChange(os::all_addresses, os::PageState::unmapped, link::revocation_timeout)
        .commit_by_probing();
    errno = error;
}

// An adapter has written a message before its sender sees the CQE, so the receiver may free the
// buffer without polling. The library's own free() calls are skipped: they may hold the locks that
// delivery needs.
void prepare_free(AddressRange block, const void* caller) {
    const bool is_own_call = caller >= __ehdr_start && caller < __etext;
    if (is_own_call || !link::has_writable_region_start(block)) return;
    const int error = errno;
    os::catch_to_errno("delivering queued messages", [] {
        if (const auto device = Device::find_open()) device->deliver_all();
    });
    errno = error;
}

AddressRange find_segment(uint64_t address) {
    AddressRange range;
    os::catch_to_errno("shmdt", [&] { range = os::find_file_mapping(address); });
    return range;
}

int lock_current_mappings(bool on_fault) {
    return os::catch_to_errno("mlockall", [&] { os::lock_program_mappings(on_fault); });
}

}  // namespace
}  // namespace pinbell::verbs

constinit pinbell_memory_table pinbell_private_memory{
    .change_mapping = pinbell::verbs::change_mapping,
    .probe_regions = pinbell::verbs::probe_regions,
    .prepare_free = pinbell::verbs::prepare_free,
    .find_segment = pinbell::verbs::find_segment,
    .has_sparse_files = [] { return pinbell::verbs::Device::find_open() != nullptr; },
    .lock_current_mappings = pinbell::verbs::lock_current_mappings,
};
