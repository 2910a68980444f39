// The arming of one CQ that has a completion channel. Its event is raised by whichever comes first:
// a CQE in this process, or a peer's claim on the CQ's ArmWord.
#pragma once

#include <atomic>
#include <list>
#include <vector>

#include "verbs/completion_channel.hpp"

namespace pinbell::verbs {

/// Guarded by the channel's lock, which its public methods take.
class CqNotifier {
public:
    CqNotifier(CompletionChannel& channel, ibv_cq& cq);
    ~CqNotifier() { detach(); }
    CqNotifier(const CqNotifier&) = delete;
    CqNotifier& operator=(const CqNotifier&) = delete;

    /// Discards the unread events, and leaves the channel.
    void detach();

    bool is_armed() const {
        return state_.load(std::memory_order_relaxed) != link::ArmState::disarmed;
    }
    /// 0 if the process has more of these CQs than arm words; their peers ring doorbells instead.
    uint32_t get_arm_word_index() const { return arm_word_index_; }
    const EventCounter& get_event_counter() const { return event_counter_; }

    /// The caller must then check the rings again.
    void arm(bool solicited_only);
    /// For a new CQE.
    [[gnu::noinline]] void raise_event(bool is_solicited);

    void add_peer(link::Peer& peer);
    void remove_peer(link::Peer& peer);

private:
    friend class CompletionChannel;

    struct Source {
        link::Peer* peer;
        link::ArmWord* word;
        bool is_importer = false;  // of the channel's descriptor, from the first arming on
    };

    void arm_source(Source& source, link::ArmState state);
    link::ArmWord::Value disarm_source(const Source& source);
    bool disarm_and_queue_event();
    void collect_claim();

    CompletionChannel& channel_;
    ibv_cq& cq_;
    std::list<CqNotifier*>::iterator list_iterator_;
    bool is_attached_ = true;
    uint32_t arm_word_index_ = 0;
    std::atomic<link::ArmState> state_{link::ArmState::disarmed};
    std::vector<Source> sources_;
    uint32_t queued_event_count_ = 0;
    EventCounter event_counter_;
};

}  // namespace pinbell::verbs
