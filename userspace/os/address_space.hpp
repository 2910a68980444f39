// Inspects this process's mappings.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "os/address_range.hpp"
#include "os/descriptor.hpp"
#include "os/vma.hpp"

namespace pinbell::os {

struct MemoryInfo {
    std::optional<SharedFile> file;      // set if one shared file backs the whole range
    std::vector<AddressRange> mappings;  // the full extent of each VMA that it overlaps
};

/// Faults the range in, as an RDMA driver does when it pins. Throws EFAULT unless all of it is
/// mapped readable, and writable if `writable`. Without /proc, as in a chroot, it reports no file
/// and one mapping.
MemoryInfo inspect_memory(uint64_t address, uint64_t length_bytes, bool writable);

/// Faults the range in, and returns true if that succeeds and it begins in private memory. Then
/// inspect_memory() would accept it and find no file. The time does not depend on other mappings.
bool try_populate_private_memory(uint64_t address, uint64_t length_bytes, bool writable);

/// Returns the extent of the adjacent VMAs of one file that start at `address`.
AddressRange find_file_mapping(uint64_t address);

/// mlock()s every mapping except those of pinbell's own memfds. `on_fault` is MCL_ONFAULT.
void lock_program_mappings(bool on_fault);

/// Opens `file`, which must be on tmpfs or hugetlbfs, and have F_SEAL_SHRINK if `needs_seal`.
/// Otherwise throws the reason.
Descriptor reopen_memory_file(const SharedFile& file, bool writable, bool needs_seal);

}  // namespace pinbell::os
