#include "link/revocable_mapping.hpp"

#include <utility>

namespace pinbell::link {

void RevocableMappingSet::revoke_stale() {
    const std::lock_guard guard(lock_);
    if (active_mappings_.empty()) return;
    // Pairs with the release in SharedSegment::advance_revocation_epoch().
    const uint32_t revocation_epoch = segment_.revocation_epoch.load(std::memory_order_acquire);
    if (std::exchange(observed_epoch_, revocation_epoch) == revocation_epoch &&
        segment_.liveness.is_owner_alive())
        return;
    std::erase_if(active_mappings_, [](RevocableMapping* mapping) {
        if (!mapping->is_stale()) return false;
        mapping->revoke_mapping();
        return true;
    });
}

void RevocableMappingSet::revoke_all() {
    const std::lock_guard guard(lock_);
    is_closed_ = true;
    for (RevocableMapping* mapping : active_mappings_) mapping->revoke_mapping();
    active_mappings_.clear();
}

RevocableMapping::RevocableMapping(RevocableMappingSet& mapping_set, const RemoteRange& target,
                                   os::Mapping pages, size_t length_bytes, bool is_writable)
    : mapping_set_(mapping_set),
      connection_(target.connection),
      key_(target.key),
      pages_(std::move(pages)),
      bytes_(pages_.data() + (target.region.export_offset + target.offset) % os::get_page_bytes(),
             length_bytes),
      is_writable_(is_writable),
      hazard_(HazardGuard::acquire_for_mapping(mapping_set.hazards_, connection_, key_,
                                               target.region.export_kind == ExportKind::pinned)) {
    if (!hazard_)
        os::throw_error(ENOMEM, "a process holds at most {} mappings of one peer",
                        mapping_hazard_slot_count);
    const std::lock_guard guard(mapping_set.lock_);
    if (mapping_set.is_closed_ ||
        mapping_set.segment_.revocation_epoch.load() != target.observed_epoch) {
        revoke_mapping();
    } else {
        mapping_set.active_mappings_.insert(this);
    }
}

RevocableMapping::~RevocableMapping() {
    const std::lock_guard guard(mapping_set_.lock_);
    if (mapping_set_.active_mappings_.erase(this) != 0) revoke_mapping();
}

bool RevocableMapping::is_stale() const {
    const SegmentLayout& segment = mapping_set_.segment_;
    return is_revoked() || segment.get_key_entry(key_).key != key_ ||
           segment.get_endpoint_entry(connection_).connection != connection_;
}

void RevocableMapping::revoke_mapping() {
    is_revoked_ = true;
    pages_.replace_with_scratch();
    hazard_.release_slot();
}

}  // namespace pinbell::link
