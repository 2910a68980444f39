#include "link/exports.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include "os/record_locks.hpp"

namespace pinbell::link {
namespace {

/// Each exported file costs one descriptor in its owner and in every importer.
constexpr size_t max_files = 64;

/// Returns the size of the pages that `region` overlaps.
uint64_t get_pinned_span_bytes(const Region& region) {
    return os::round_up(region.address % os::get_page_bytes() + region.length,
                        os::get_page_bytes());
}

}  // namespace

void Exports::add_importer(const std::shared_ptr<Peer>& peer) {
    Importer& importer = importers_[peer];
    if (importer.connection_count++ != 0) return;
    for (const auto& [id, file] : files_) export_file(*peer, id, file);
    if (driver_) export_grant(*peer, importer);
}

void Exports::remove_importer(const std::shared_ptr<Peer>& peer) {
    const auto importer = importers_.find(peer);
    if (--importer->second.connection_count != 0) return;
    for (const auto& [id, file] : files_) send_remove_export(*peer, id);
    if (importer->second.grant) {
        driver_->revoke_grant(*importer->second.grant);
        send_remove_export(*peer, space_id_);
    }
    importers_.erase(importer);
}

/// A large region's offset is congruent to its address modulo the huge page size, so that peers can
/// map whole huge pages.
std::optional<uint64_t> Exports::allocate_pinned_offset(const Region& region) {
    const uint64_t huge_page_bytes =
        os::get_page_bytes() * (os::get_page_bytes() / sizeof(uint64_t));
    if (get_pinned_span_bytes(region) < huge_page_bytes)
        return space_.allocate(get_pinned_span_bytes(region));
    const auto allocation = space_.allocate(get_pinned_span_bytes(region) + huge_page_bytes);
    if (!allocation) return std::nullopt;
    const uint64_t padding_bytes =
        (os::round_down(region.address, os::get_page_bytes()) - *allocation) % huge_page_bytes;
    if (padding_bytes != 0) space_.free(*allocation, padding_bytes);
    space_.free(*allocation + padding_bytes + get_pinned_span_bytes(region),
                huge_page_bytes - padding_bytes);
    return *allocation + padding_bytes;
}

void Exports::pin_region(Region& region) {
    if (!driver_) {
        driver_.emplace();
        space_id_ = process_.allocate_id();
        for (auto& [peer, importer] : importers_) export_grant(*peer, importer);
    }
    const auto start = allocate_pinned_offset(region);
    if (!start)
        os::throw_error(ENOMEM, "the module's space has no free range of {} bytes",
                        get_pinned_span_bytes(region));
    const uint64_t offset = *start + region.address % os::get_page_bytes();
    try {
        driver_->pin_region(region.address, region.get_pinned_bytes(), offset,
                            region.is_writable());
    } catch (...) {
        space_.free(*start, get_pinned_span_bytes(region));
        throw;
    }
    region.export_kind = ExportKind::pinned;
    region.export_id = space_id_;
    region.export_offset = offset;
}

void Exports::share_file(Region& region, const os::SharedFile& file) {
    auto export_entry = std::ranges::find_if(files_, [&](const auto& entry) {
        return entry.second.identity == file.identity &&
               entry.second.is_writable == region.is_writable();
    });
    if (export_entry == files_.end()) {
        if (files_.size() == max_files)
            os::throw_error(EMFILE, "a protection domain shares at most {} files", max_files);
        os::Descriptor descriptor =
            os::reopen_memory_file(file, region.is_writable(), !process_.get_settings().map_files);
        export_entry =
            files_
                .emplace(process_.allocate_id(),
                         File{file.identity, region.is_writable(), std::move(descriptor)})
                .first;
        for (const auto& [peer, importer] : importers_)
            export_file(*peer, export_entry->first, export_entry->second);
    }
    ++export_entry->second.region_count;
    region.export_kind = ExportKind::file;
    region.export_id = export_entry->first;
    region.export_offset = file.offset;
}

void Exports::release_region(const Region& region, bool is_offset_reusable) {
    if (region.export_kind == ExportKind::pinned) {
        driver_->unpin_region(region.export_offset);
        if (is_offset_reusable)
            space_.free(os::round_down(region.export_offset, os::get_page_bytes()),
                        get_pinned_span_bytes(region));
    } else if (region.export_kind == ExportKind::file &&
               --files_.at(region.export_id).region_count == 0) {
        for (const auto& [peer, importer] : importers_) send_remove_export(*peer, region.export_id);
        files_.erase(region.export_id);
    }
}

// A peer that lacks an export falls back to a slower path, so a failure is only logged.
void Exports::export_file(const Peer& peer, uint32_t id, const File& file) {
    os::catch_to_errno("exporting a file", [&] {
        // Closing a duplicate, here or in the peer, would release the file's POSIX record locks.
        const bool is_locked = os::has_record_locks(file.descriptor.get());
        send_add_export(peer, id, is_locked ? os::Descriptor() : file.descriptor.duplicate());
    });
}

void Exports::export_grant(const Peer& peer, Importer& importer) {
    os::catch_to_errno("exporting pinned memory", [&] {
        os::DriverObject grant = driver_->create_grant();
        importer.grant = grant.id;
        send_add_export(peer, space_id_, std::move(grant.descriptor));
    });
}

void Exports::send_add_export(const Peer& peer, uint32_t id, os::Descriptor descriptor) {
    ControlMessage message{{.type = ControlHeader::add_export, .id = id}};
    if (descriptor) message.descriptors.push_back(std::move(descriptor));
    process_.get_peer_table().send_message(peer, std::move(message));
}

void Exports::send_remove_export(const Peer& peer, uint32_t id) {
    os::catch_to_errno("removing an export", [&] {
        process_.get_peer_table().send_message(peer,
                                               {{.type = ControlHeader::remove_export, .id = id}});
    });
}

}  // namespace pinbell::link
