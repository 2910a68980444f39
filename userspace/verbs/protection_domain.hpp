// Protection domains, and the parent domains that pair one with a thread domain.
#pragma once

#include <memory>
#include <unordered_set>

#include "link/domain.hpp"
#include "verbs/active_qps.hpp"
#include "verbs/context.hpp"
#include "verbs/window_table.hpp"

namespace pinbell::verbs {

/// The application's guarantee that one thread at a time uses the objects created with it.
class ThreadDomain : public Handle<ThreadDomain, ibv_td> {
public:
    static constexpr const char* type_name = "thread domain";

    ThreadDomain(Context& owner, const ibv_td_init_attr& init_attr);
    void check_unused() const { ref_count.check_unreferenced("parent domains"); }

    RefCount ref_count;
};

/// The state that a PD shares with its parent domains. Guarded by the context's setup lock.
struct PdState {
    explicit PdState(link::LocalProcess& process)
        : domain(process), windows(process.get_segment(), domain) {}

    /// The result waits for the posts and deliveries in progress on the PD's QPs.
    link::LocalQuiescenceWait make_quiescence_wait();

    link::Domain domain;
    WindowTable windows;  // has its own lock
    ActiveQps active_qps;
    std::unordered_set<QueuePair*> datagram_qps;  // the UD QPs whose receive WQEs use its lkeys
};

class ProtectionDomain : public Handle<ProtectionDomain, ibv_pd> {
public:
    static constexpr const char* type_name = "protection domain";
    static constexpr uint32_t max_count = max_pd_count;

    explicit ProtectionDomain(Context& owner);
    void check_unused() const {
        ref_count.check_unreferenced("regions, windows, queues, address handles or parent domains");
    }

    PdState& get_pd_state() const { return pd_state_; }
    bool is_parent() const { return !own_pd_state_; }
    bool is_single_threaded() const { return is_single_threaded_; }

    RefCount ref_count;

protected:
    ProtectionDomain(ProtectionDomain& base, bool is_single_threaded);

private:
    const std::unique_ptr<PdState> own_pd_state_;
    PdState& pd_state_;
    const bool is_single_threaded_ = false;
};

class ParentDomain : public ProtectionDomain {
public:
    ParentDomain(Context& owner, const ibv_parent_domain_init_attr& init_attr);

    // It is larger than a slot of its base class.
    static void* operator new(size_t) { return os::SlotPool<ParentDomain>::allocate_slot(); }
    static void operator delete(void* storage) {
        os::SlotPool<ParentDomain>::release_slot(storage,
                                                 sizeof(os::Handle<ProtectionDomain, ibv_pd>));
    }

private:
    RefCount::Ref base_;
    RefCount::Ref thread_domain_;
};

}  // namespace pinbell::verbs
