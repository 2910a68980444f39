// The files and the pinned space that one protection domain exports, and the peers that import
// them.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "link/local_process.hpp"
#include "os/address_space.hpp"

namespace pinbell::link {

/// Every method requires the caller's lock.
class Exports {
public:
    explicit Exports(LocalProcess& process) : process_(process) {}

    /// Keeps `peer` an importer. Each QP that is connected to the peer holds one.
    class ImporterRef {
    public:
        ImporterRef(Exports& exports, const std::shared_ptr<Peer>& peer)
            : exports_(exports), peer_(peer) {
            exports.add_importer(peer);
        }
        ~ImporterRef() { exports_.remove_importer(peer_); }
        ImporterRef(const ImporterRef&) = delete;
        ImporterRef& operator=(const ImporterRef&) = delete;

    private:
        Exports& exports_;
        std::shared_ptr<Peer> peer_;
    };

    struct Importer {
        uint32_t connection_count = 0;
        std::optional<uint32_t> grant;
    };
    const std::map<std::shared_ptr<Peer>, Importer>& get_importers() const { return importers_; }

    /// These set the export fields of `region`, or throw.
    void pin_region(Region& region);
    void share_file(Region& region, const os::SharedFile& file);

    /// `is_offset_reusable` is false if a stopped peer may still write to the region's offset in
    /// the pinned space; that range is then never reallocated.
    void release_region(const Region& region, bool is_offset_reusable);

private:
    struct File {
        os::FileIdentity identity;
        bool is_writable;
        os::Descriptor descriptor;
        uint64_t region_count = 0;
    };

    void add_importer(const std::shared_ptr<Peer>& peer);
    void remove_importer(const std::shared_ptr<Peer>& peer);
    std::optional<uint64_t> allocate_pinned_offset(const Region& region);
    void export_file(const Peer& peer, uint32_t id, const File& file);
    void export_grant(const Peer& peer, Importer& importer);
    void send_add_export(const Peer& peer, uint32_t id, os::Descriptor descriptor);
    void send_remove_export(const Peer& peer, uint32_t id);

    LocalProcess& process_;
    std::map<std::shared_ptr<Peer>, Importer> importers_;
    std::map<uint32_t, File> files_;
    std::optional<os::DriverDomain> driver_;  // opened by the first pin
    uint32_t space_id_ = 0;
    RangeAllocator space_{os::driver_space_bytes};
};

}  // namespace pinbell::link
