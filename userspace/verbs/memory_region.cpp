#include "verbs/memory_region.hpp"

namespace pinbell::verbs {
namespace {

void check_access(uint32_t access) {
    constexpr uint32_t supported_flags =
        remote_modify_flags | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND |
        IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;
    if ((access & IBV_ACCESS_ON_DEMAND) != 0)
        os::throw_error(EOPNOTSUPP, "pinbell0 does not support on-demand paging");
    if ((access & ~supported_flags) != 0)
        os::throw_error(EINVAL, "access has unknown flags {:#x}", access & ~supported_flags);
    if ((access & remote_modify_flags) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0) {
        os::throw_error(
            EINVAL,
            "access is {:#x}; remote write and atomic access require IBV_ACCESS_LOCAL_WRITE",
            access);
    }
}

void check_range(uint64_t start, uint64_t length_bytes) {
    if (length_bytes != 0 && length_bytes - 1 > UINT64_MAX - start)
        os::throw_error(EINVAL, "{} bytes at {:#x} wrap around the address space", length_bytes,
                        start);
}

link::Registration validate_registration(link::Registration registration) {
    if ((registration.access & IBV_ACCESS_ZERO_BASED) != 0) registration.iova = 0;
    check_access(registration.access);
    check_range(registration.address, registration.length);
    check_range(registration.iova, registration.length);
    return registration;
}

}  // namespace

MemoryRegion::MemoryRegion(Context& owner, ProtectionDomain& domain,
                           link::Registration registration, RefCount* backing)
    : owner_(owner),
      domain_(&domain),
      domain_ref_(&domain.ref_count),
      backing_(backing),
      is_device_memory_(backing != nullptr || registration.dma_buffer >= 0),
      registration_(validate_registration(registration)),
      key_(domain.get_pd_state().domain.add_region(registration_)) {
    context = &owner.context;
    lkey = rkey = key_;
    publish_attributes();
}

MemoryRegion::MemoryRegion(Context& owner, ProtectionDomain& domain,
                           const std::shared_ptr<os::DmaBuffer>& buffer, size_t length_bytes,
                           uint64_t iova, uint32_t access)
    : MemoryRegion(owner, domain,
                   {reinterpret_cast<uintptr_t>(buffer->data()), length_bytes, iova, access,
                    buffer->get_descriptor()}) {
    dma_buffer_ = buffer;
}

void MemoryRegion::publish_attributes() {
    pd = domain_;
    if (!is_device_memory_) addr = os::to_pointer(registration_.address);
    length = registration_.length;
    if ((registration_.access & IBV_ACCESS_MW_BIND) != 0)
        domain_->get_pd_state().windows.add_region(this, key_);
}

// Revoking the key delivers the messages of connected peers; datagrams can come from any process.
void MemoryRegion::tear_down() {
    owner_.get_device().get_datagram_sources().deliver_all();
    PdState& pd_state = domain_->get_pd_state();
    pd_state.windows.remove_region(this);
    try {
        pd_state.domain.remove_region(key_, pd_state.make_quiescence_wait());
    } catch (...) {
        publish_attributes();
        throw;
    }
}

void MemoryRegion::reregister(int flags, ibv_pd* new_domain, void* address, size_t length_bytes,
                              uint32_t access) {
    if (flags == 0 || (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) != 0)
        os::throw_error(EINVAL, "flags is {:#x}; expected ibv_rereg_mr_flags", flags);
    if (access != 0 && (flags & IBV_REREG_MR_CHANGE_ACCESS) == 0)
        os::throw_error(EINVAL, "access is {:#x}, but flags lacks IBV_REREG_MR_CHANGE_ACCESS",
                        access);
    if (is_device_memory_)
        os::throw_error(EINVAL, "an MR of device memory or a dma-buf cannot be reregistered");
    const std::lock_guard guard(owner_.get_setup_lock());
    ProtectionDomain& target_pd = (flags & IBV_REREG_MR_CHANGE_PD) != 0
                                      ? owner_.get_owned<ProtectionDomain>(new_domain)
                                      : *domain_;
    link::Registration requested = registration_;
    if ((flags & IBV_REREG_MR_CHANGE_ACCESS) != 0) requested.access = access;
    if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0) {
        requested.address = requested.iova = reinterpret_cast<uintptr_t>(address);
        requested.length = length_bytes;
    }
    if (requested.length == 0 && (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0)
        os::throw_error(EINVAL, "length is 0; expected at least 1");
    requested = validate_registration(requested);
    owner_.get_device().get_datagram_sources().deliver_all();

    PdState& pd_state = domain_->get_pd_state();
    pd_state.windows.remove_region(this);
    try {
        pd_state.domain.replace_region(key_, target_pd.get_pd_state().domain, requested,
                                       pd_state.make_quiescence_wait());
    } catch (...) {
        publish_attributes();
        throw;
    }
    domain_ = &target_pd;
    domain_ref_ = RefCount::Ref(&target_pd.ref_count);
    registration_ = requested;
    publish_attributes();
}

MemoryWindow::MemoryWindow(Context& owner, ProtectionDomain& domain, ibv_mw_type window_type)
    : table_(domain.get_pd_state().windows), domain_(&domain.ref_count) {
    if (window_type != IBV_MW_TYPE_1 && window_type != IBV_MW_TYPE_2)
        os::throw_error(EINVAL, "type is {}; expected 1 or 2", static_cast<int>(window_type));
    context = &owner.context;
    pd = &domain;
    type = window_type;
    rkey = table_.add_window(this, window_type);
}

}  // namespace pinbell::verbs
