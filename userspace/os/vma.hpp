// Lists this process's VMAs: with PROCMAP_QUERY (Linux 6.11), or else from the text of
// /proc/self/maps, which takes time in proportion to the VMAs before the first one of interest.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <string>

namespace pinbell::os {

struct FileIdentity {
    dev_t device;
    ino_t inode;

    bool operator==(const FileIdentity&) const = default;
};

/// A contiguous part of one file, mapped MAP_SHARED.
struct SharedFile {
    FileIdentity identity;
    uint64_t offset;
    std::string path;
};

struct Vma {
    uint64_t start = 0;
    uint64_t end = 0;
    bool is_readable = false;
    bool is_writable = false;
    bool is_shared = false;
    SharedFile file{};
};

/// Calls `visit` for each VMA that ends after `address`, until it returns false. Returns false if
/// /proc is not mounted.
bool for_each_vma(uint64_t address, const std::function<bool(Vma&)>& visit);

}  // namespace pinbell::os
