// The files and grants that one peer has exported, mapped on first use. One mapping serves all the
// regions in a file or a grant.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "link/segment_layout.hpp"
#include "os/mapping.hpp"
#include "os/settings.hpp"

namespace pinbell::link {

struct Import {
    struct Mapped {
        os::Mapping mapping;
        bool is_writable;
    };

    ExportKind export_kind;
    os::Descriptor descriptor;
    std::vector<Mapped> mappings;  // superseded ones are kept, since a copy may be using them
    bool is_unmappable = false;
};

/// A QP's cache of the import that it used last. It stays safe to dereference after the peer
/// removes the export, but maps the peer's memory only while the connection is open.
struct CachedMapping {
    std::shared_ptr<const Import> import;
    uint32_t export_id = 0;
    bool is_writable = false;
    std::byte* base = nullptr;
    uint64_t size = 0;

    bool covers_region(const Region& region) const {
        return export_id == region.export_id && is_writable == region.is_writable() &&
               region.export_offset <= size && region.length <= size - region.export_offset;
    }
};

class Imports {
public:
    /// Ignores an export that `settings` disables, such as a file that the peer could truncate.
    void add_import(uint32_t export_id, os::Descriptor descriptor, const os::Settings& settings);
    void remove_import(uint32_t export_id);
    /// For a disconnected peer. Replaces its files' mappings with scratch pages, even during a
    /// copy.
    void clear();
    /// If false, every access so far has reached the files: clear() sets the flag first, and the
    /// TLB shootdown interrupts this CPU before any access can miss them.
    bool was_cleared() const {
        std::atomic_thread_fence(std::memory_order_acquire);
        return was_cleared_.load(std::memory_order_relaxed);
    }

    /// Whether add_export has arrived for `export_id`, even if it was ignored.
    bool has_import(uint32_t export_id) const;
    /// The result covers `region` only if mapping succeeded. Its `import` is null if there is none.
    CachedMapping get_cached_mapping(const Region& region) noexcept;
    /// Maps part of the region's export, separately from the cached mappings.
    os::Mapping create_range_mapping(const Region& region, uint64_t offset, uint64_t length_bytes,
                                     bool is_writable);

    int open_file(const Region& region);

private:
    const os::Descriptor& get_import_descriptor(const Region& region) const;

    std::atomic<bool> was_cleared_{false};
    mutable std::mutex lock_;  // guards imports_, and each Import except a grant's descriptor
    std::map<uint32_t, std::shared_ptr<Import>> imports_;  // null if the export was ignored
};

}  // namespace pinbell::link
