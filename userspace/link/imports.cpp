#include "link/imports.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "os/driver.hpp"

namespace pinbell::link {
namespace {

constexpr uint64_t min_grant_mapping_bytes = 64 << 20;

/// Returns null if `region` lies outside the imported file or pinned space.
const os::Mapping* map_region(Import& imported, const Region& region) {
    if (region.export_offset > os::driver_space_bytes ||
        region.length > os::driver_space_bytes - region.export_offset) {
        return nullptr;
    }
    const uint64_t end = region.export_offset + region.length;
    for (const auto& [mapping, is_writable] : imported.mappings) {
        if (is_writable == region.is_writable() && mapping.size() >= end) return &mapping;
    }
    const uint64_t size =
        imported.export_kind == ExportKind::pinned
            ? std::bit_ceil(std::max(end, min_grant_mapping_bytes))
            : os::round_up(os::get_file_bytes(imported.descriptor), os::get_page_bytes());
    if (size < end) return nullptr;
    const auto protection =
        region.is_writable() ? os::Protection::read_write : os::Protection::read;
    imported.mappings.push_back({{imported.descriptor, size, protection}, region.is_writable()});
    return &imported.mappings.back().mapping;
}

/// An idle QP can keep a CachedMapping indefinitely, so unmap the file now to free its memory.
void release_import(Import* imported) {
    if (!imported || imported->export_kind != ExportKind::file) return;
    for (const auto& mapped : imported->mappings) mapped.mapping.replace_with_scratch();
    imported->descriptor = {};
}

}  // namespace

void Imports::add_import(uint32_t export_id, os::Descriptor descriptor,
                         const os::Settings& settings) {
    const ExportKind export_kind = os::is_grant(descriptor) ? ExportKind::pinned : ExportKind::file;
    const bool is_usable = export_kind == ExportKind::pinned
                               ? settings.module != os::ModuleUse::off
                               : settings.map_files || os::has_shrink_seal(descriptor);
    std::shared_ptr<Import> imported;
    if (descriptor && is_usable)
        imported = std::make_shared<Import>(Import{export_kind, std::move(descriptor)});
    const std::lock_guard guard(lock_);
    imports_[export_id] = std::move(imported);
}

void Imports::remove_import(uint32_t export_id) {
    const std::lock_guard guard(lock_);
    if (const auto entry = imports_.extract(export_id)) release_import(entry.mapped().get());
}

void Imports::clear() {
    was_cleared_ = true;
    const std::lock_guard guard(lock_);
    for (const auto& [id, imported] : imports_) release_import(imported.get());
    imports_.clear();
}

bool Imports::has_import(uint32_t export_id) const {
    const std::lock_guard guard(lock_);
    return imports_.contains(export_id);
}

const os::Descriptor& Imports::get_import_descriptor(const Region& region) const {
    const auto found = imports_.find(region.export_id);
    if (found == imports_.end() || !found->second ||
        found->second->export_kind != region.export_kind) {
        os::throw_error(
            EOPNOTSUPP,
            "the peer's export {} has not been received, or this process's PINBELL_MODULE or "
            "PINBELL_MAP_FILES disables it",
            region.export_id);
    }
    return found->second->descriptor;
}

int Imports::open_file(const Region& region) {
    const std::lock_guard guard(lock_);
    return os::reopen_for_program(get_import_descriptor(region));
}

os::Mapping Imports::create_range_mapping(const Region& region, uint64_t offset,
                                          uint64_t length_bytes, bool is_writable) {
    const std::lock_guard guard(lock_);
    const os::Descriptor& imported = get_import_descriptor(region);
    const uint64_t size = region.export_kind == ExportKind::file ? os::get_file_bytes(imported)
                                                                 : os::driver_space_bytes;
    if (offset > size || length_bytes > os::round_up(size, os::get_page_bytes()) - offset)
        os::throw_error(EPROTO, "{} bytes at offset {} lie outside the peer's export of {} bytes",
                        length_bytes, offset, size);
    return {imported, length_bytes, is_writable ? os::Protection::read_write : os::Protection::read,
            offset};
}

CachedMapping Imports::get_cached_mapping(const Region& region) noexcept {
    const std::lock_guard guard(lock_);
    const auto found = imports_.find(region.export_id);
    if (found == imports_.end() || !found->second ||
        found->second->export_kind != region.export_kind)
        return {};
    Import& imported = *found->second;
    CachedMapping cached_mapping{found->second, region.export_id, region.is_writable()};
    const os::Mapping* mapping = nullptr;
    if (!imported.is_unmappable) {
        imported.is_unmappable = os::catch_to_errno("mapping a peer's memory", [&] {
                                     mapping = map_region(imported, region);
                                 }) != 0;
    }
    if (mapping) {
        cached_mapping.base = mapping->data();
        cached_mapping.size = mapping->size();
    }
    return cached_mapping;
}

}  // namespace pinbell::link
