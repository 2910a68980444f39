#include "verbs/window_table.hpp"

#include "link/access.hpp"

namespace pinbell::verbs {
namespace {

using link::window_tag_mask;

uint16_t get_bound_endpoint(uint32_t qp_number) {
    return link::get_endpoint_index(qp_number) + 1;
}

}  // namespace

uint32_t WindowTable::add_window(const ibv_mw* window, ibv_mw_type type) {
    const uint32_t key = segment_.allocate_window_keys();
    const Guard guard(lock_);
    by_key_[key | window_tag_mask] = &(windows_[window] = {type, key});
    return key;
}

void WindowTable::remove_window(const ibv_mw* window) {
    Guard guard(lock_);
    Window& found = find_window(window);
    unbind(found, guard);
    link::unmonitor_key(segment_.get_layout(), found.key);
    segment_.free_key(found.key | window_tag_mask);
    by_key_.erase(found.key | window_tag_mask);
    windows_.erase(window);
}

void WindowTable::add_region(const ibv_mr* region, uint32_t key) {
    const Guard guard(lock_);
    regions_[region] = {key};
}

void WindowTable::remove_region(const ibv_mr* region) {
    const Guard guard(lock_);
    if (const auto found = regions_.find(region);
        found != regions_.end() && found->second.window_count != 0)
        os::throw_error(EBUSY, "{} MWs are still bound to the MR", found->second.window_count);
    regions_.erase(region);
}

bool WindowTable::execute(const ibv_send_wr& wr, uint32_t qp_number) {
    if (wr.opcode == IBV_WR_BIND_MW)
        return os::catch_to_errno("binding an MW", [&] { bind(wr, qp_number); }) == 0;
    const auto invalidate = [&] {
        Guard guard(lock_);
        Window* window = find_bound_type_2(wr.invalidate_rkey);
        if (!window) {
            os::throw_error(EINVAL, "rkey {:#x} is not a bound type 2 MW in the QP's PD",
                            wr.invalidate_rkey);
        }
        const link::KeyEntry& entry = segment_.get_layout().get_key_entry(window->key);
        // An MW whose QP has been destroyed has no local key.
        if (entry.local_key != 0 && entry.region.bound_endpoint != get_bound_endpoint(qp_number))
            os::throw_error(EINVAL, "rkey {:#x} is an MW that was bound through another QP",
                            window->key);
        unbind(*window, guard);
    };
    return os::catch_to_errno("invalidating an MW", invalidate) == 0;
}

void WindowTable::bind(const ibv_send_wr& wr, uint32_t qp_number) {
    const ibv_mw_bind_info& bind_info = wr.bind_mw.bind_info;
    Guard guard(lock_);
    Window& window = find_window(wr.bind_mw.mw);
    if ((window.type == IBV_MW_TYPE_1) != ((wr.send_flags & send_flag_bind_type_1) != 0))
        os::throw_error(EINVAL, "a type 1 MW requires ibv_bind_mw, and a type 2 MW IBV_WR_BIND_MW");
    if (window.type == IBV_MW_TYPE_2 && (window.region || bind_info.length == 0))
        os::throw_error(EINVAL,
                        "binding a type 2 MW requires that it is unbound and that length is not 0");
    if (window.type == IBV_MW_TYPE_1 && (bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED) != 0)
        os::throw_error(EINVAL, "a type 1 MW does not allow IBV_ACCESS_ZERO_BASED");
    unbind(window, guard);
    window.key = (window.key & ~window_tag_mask) | (wr.bind_mw.rkey & window_tag_mask);
    if (bind_info.length == 0) return;

    const auto region = regions_.find(bind_info.mr);
    if (region == regions_.end())
        os::throw_error(EINVAL, "the MR lacks IBV_ACCESS_MW_BIND, or is not in the QP's PD");
    link::Region window_region = make_window_region(region->second, bind_info);
    if (window.type == IBV_MW_TYPE_2) window_region.bound_endpoint = get_bound_endpoint(qp_number);
    link::monitor_key(segment_.get_layout(), window.key, window_region, region->second.key);
    window.region = &region->second;
    ++window.region->window_count;
    segment_.publish_key(window.key);
}

link::Region WindowTable::make_window_region(const BindableRegion& region,
                                             const ibv_mw_bind_info& bind_info) const {
    link::Region window_region = segment_.get_layout().get_key_entry(region.key).region;
    const uint32_t remote_access =
        bind_info.mw_access_flags & (remote_modify_flags | IBV_ACCESS_REMOTE_READ);
    if ((remote_access & remote_modify_flags) != 0 && !window_region.is_writable())
        os::throw_error(EACCES, "a writable MW requires an MR with IBV_ACCESS_LOCAL_WRITE");
    if (link::check_region_access(window_region, {window_region.domain, region.key, 0,
                                                  bind_info.addr, bind_info.length}) !=
        link::AccessError::none)
        os::throw_error(EINVAL, "{} bytes at {:#x} lie outside the MR", bind_info.length,
                        bind_info.addr);
    const uint64_t offset = bind_info.addr - window_region.iova;
    // IBV_ACCESS_LOCAL_WRITE selects the peer's mapping protection; without link::access_lkey_valid
    // it grants no access.
    window_region.access =
        remote_access | (window_region.access & (IBV_ACCESS_LOCAL_WRITE | link::access_direct));
    window_region.iova =
        (bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : bind_info.addr;
    window_region.length = bind_info.length;
    window_region.address += offset;
    window_region.export_offset += offset;
    return window_region;
}

// Releases the lock, because revocation delivers messages, and a SEND_WITH_INV takes it.
void WindowTable::unbind(Window& window, Guard& guard) {
    if (window.is_revoking) os::throw_error(EBUSY, "another thread is revoking the MW");
    if (!window.region) return;
    window.is_revoking = true;
    guard.unlock();
    const int error =
        os::catch_to_errno("revoking an MW", [&] { domain_.revoke_window(window.key); });
    guard.lock();
    window.is_revoking = false;
    if (error != 0) os::throw_error(error, "the MW is still bound");
    --std::exchange(window.region, nullptr)->window_count;
}

void WindowTable::revoke_windows_of_qp(uint32_t qp_number) {
    const Guard guard(lock_);
    for (const auto& [mw, window] : windows_) {
        if (!window.region ||
            segment_.get_layout().get_key_entry(window.key).region.bound_endpoint !=
                get_bound_endpoint(qp_number))
            continue;
        segment_.revoke_remote_key(window.key);
        segment_.revoke_local_key(window.key);
    }
}

bool WindowTable::invalidate_for_peer(uint32_t key, uint32_t qp_number) noexcept {
    const Guard guard(lock_);
    Window* window = find_bound_type_2(key);
    if (!window || segment_.get_layout().get_key_entry(key).region.bound_endpoint !=
                       get_bound_endpoint(qp_number))
        return false;
    segment_.revoke_remote_key(key);
    segment_.revoke_local_key(key);
    if (!window->is_revoking) --std::exchange(window->region, nullptr)->window_count;
    return true;
}

WindowTable::Window& WindowTable::find_window(const ibv_mw* window) {
    const auto found = windows_.find(window);
    if (found == windows_.end()) os::throw_error(EINVAL, "the MW is not in the QP's PD");
    return found->second;
}

WindowTable::Window* WindowTable::find_bound_type_2(uint32_t key) {
    const auto found = by_key_.find(key | window_tag_mask);
    if (found == by_key_.end()) return nullptr;
    Window* window = found->second;
    return window->key == key && window->region && window->type == IBV_MW_TYPE_2 ? window : nullptr;
}

}  // namespace pinbell::verbs
