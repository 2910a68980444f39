#include "verbs/protection_domain.hpp"

#include "verbs/queue_pair.hpp"

namespace pinbell::verbs {

ThreadDomain::ThreadDomain(Context& owner, const ibv_td_init_attr& init_attr) {
    if (init_attr.comp_mask != 0)
        os::throw_error(EINVAL, "comp_mask is {:#x}; expected 0", init_attr.comp_mask);
    context = &owner.context;
}

link::LocalQuiescenceWait PdState::make_quiescence_wait() {
    return [this] {
        active_qps.for_each([](QueuePair& qp) { qp.wait_for_requester(); });
        for (QueuePair* qp : datagram_qps) qp->wait_for_datagram_delivery();
    };
}

ProtectionDomain::ProtectionDomain(Context& owner)
    : own_pd_state_(std::make_unique<PdState>(owner.get_device().get_process())),
      pd_state_(*own_pd_state_) {
    context = &owner.context;
}

ProtectionDomain::ProtectionDomain(ProtectionDomain& base, bool is_single_threaded)
    : pd_state_(base.pd_state_), is_single_threaded_(is_single_threaded) {
    if (base.is_parent()) os::throw_error(EINVAL, "pd is a parent domain; expected a PD");
    context = base.context;
}

// The allocators are accepted and never called: the queues must be in the shared segment.
ParentDomain::ParentDomain(Context& owner, const ibv_parent_domain_init_attr& init_attr)
    : ProtectionDomain(owner.get_owned<ProtectionDomain>(init_attr.pd), init_attr.td != nullptr),
      base_(&owner.get_owned<ProtectionDomain>(init_attr.pd).ref_count),
      thread_domain_(init_attr.td ? &owner.get_owned<ThreadDomain>(init_attr.td).ref_count
                                  : nullptr) {
    check_supported(
        "comp_mask", init_attr.comp_mask,
        IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT);
}

}  // namespace pinbell::verbs
