// A completion channel, on which armed CQs raise events.
//
// Its eventfd is readable while an event is queued, or a peer has claimed an ArmWord. Several
// signals may stand for one event, and one read takes them all, so the counter itself means
// nothing.
#pragma once

#include <list>
#include <map>
#include <mutex>

#include "verbs/context.hpp"

namespace pinbell::verbs {

class CqNotifier;

class CompletionChannel : public Handle<CompletionChannel, ibv_comp_channel> {
public:
    static constexpr const char* type_name = "completion channel";

    explicit CompletionChannel(Context& owner);

    void check_unused() const {
        if (refcnt != 0)
            os::throw_error(EBUSY, "the completion channel is still used by {} CQs", refcnt);
    }

    /// Blocks like read(), and is a cancellation point. Returns null with errno set on failure.
    ibv_cq* pop_event();

private:
    friend class CqNotifier;

    // These require lock_.
    void queue_event(CqNotifier& notifier);
    void collect_claims();
    void signal_locally();
    void restore_readiness(std::unique_lock<std::mutex>& guard, os::Duration timeout);
    ibv_cq* take_event();
    void add_importer(const link::Peer& peer);
    void remove_importer(const link::Peer& peer);

    Device& device_;
    const uint32_t id_;
    const DeferredWakeup::Event eventfd_;

    std::mutex lock_;  // guards the rest, and every CqNotifier of this channel
    // Each notifier is in one list, so that queueing an event allocates nothing.
    std::list<CqNotifier*> queued_notifiers_;
    std::list<CqNotifier*> idle_notifiers_;
    int64_t unread_signal_count_ = 0;      // written, or pending after a claim
    CqNotifier* last_notifier_ = nullptr;  // of the event that take_event() returned last
    bool has_late_signal_ = false;         // restore_readiness() timed out
    std::map<const link::Peer*, uint32_t> importers_;  // the number of notifiers that each uses
};

}  // namespace pinbell::verbs
