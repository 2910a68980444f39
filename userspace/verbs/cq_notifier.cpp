#include "verbs/cq_notifier.hpp"

#include <algorithm>

namespace pinbell::verbs {

using link::ArmState;

CqNotifier::CqNotifier(CompletionChannel& channel, ibv_cq& cq) : channel_(channel), cq_(cq) {
    const std::lock_guard guard(channel_.lock_);
    list_iterator_ = channel_.idle_notifiers_.insert(channel_.idle_notifiers_.end(), this);
    arm_word_index_ = channel_.device_.get_arm_word_indexes().allocate_index();
    ++channel_.refcnt;
}

// A peer's copy of the descriptor keeps it in the program's epoll sets even after the channel is
// destroyed, so no signal may remain or follow.
void CqNotifier::detach() {
    if (!std::exchange(is_attached_, false)) return;
    DeferredWakeup::wait_for_deferred(channel_.eventfd_);
    std::unique_lock guard(channel_.lock_);
    (queued_event_count_ != 0 ? channel_.queued_notifiers_ : channel_.idle_notifiers_)
        .erase(list_iterator_);
    if (channel_.last_notifier_ == this) channel_.last_notifier_ = nullptr;
    channel_.restore_readiness(guard, link::revocation_timeout);
    channel_.device_.get_arm_word_indexes().free_index(arm_word_index_);
    --channel_.refcnt;
}

void CqNotifier::arm(bool solicited_only) {
    const std::lock_guard guard(channel_.lock_);
    const ArmState previous = state_.load(std::memory_order_relaxed);
    const ArmState state = solicited_only ? ArmState::solicited_only : ArmState::armed;
    if (previous >= state) return;
    state_.store(state, std::memory_order_relaxed);
    for (Source& source : sources_) {
        if (previous == ArmState::disarmed) {
            arm_source(source, state);
        } else {
            source.word->change_state(link::ArmWord::Value::make(channel_.id_, previous), state);
        }
    }
    link::ArmWord::fence_after_arming();
}

void CqNotifier::arm_source(Source& source, ArmState state) {
    if (arm_word_index_ == 0) return source.peer->get_doorbell().update_armed_count(true);
    if (!source.is_importer) [[unlikely]] {
        source.is_importer =
            os::catch_to_errno("arming a CQ", [&] { channel_.add_importer(*source.peer); }) == 0;
    }
    source.word->arm(channel_.id_, state);
}

link::ArmWord::Value CqNotifier::disarm_source(const Source& source) {
    if (arm_word_index_ == 0) {
        source.peer->get_doorbell().update_armed_count(false);
        return {};
    }
    const link::ArmWord::Value last = source.word->disarm();
    if (last.is_claimed()) ++channel_.unread_signal_count_;
    return last;
}

/// Returns whether a peer reports that it has signaled the channel.
bool CqNotifier::disarm_and_queue_event() {
    bool is_signaled = false;
    for (const Source& source : sources_)
        is_signaled |= disarm_source(source).get_state() == ArmState::signaled;
    state_.store(ArmState::disarmed, std::memory_order_relaxed);
    channel_.queue_event(*this);
    return is_signaled;
}

// A claim alone is not enough, since its peer may stop or exit before it signals, or be faulty.
void CqNotifier::raise_event(bool is_solicited) {
    const std::lock_guard guard(channel_.lock_);
    if (!is_armed() || (state_ == ArmState::solicited_only && !is_solicited)) return;
    if (!disarm_and_queue_event() || !os::is_readable(channel_.eventfd_->descriptor))
        channel_.signal_locally();
}

void CqNotifier::collect_claim() {
    const auto is_claimed = [](const Source& source) { return source.word->load().is_claimed(); };
    if (is_armed() && arm_word_index_ != 0 && std::ranges::any_of(sources_, is_claimed))
        disarm_and_queue_event();
}

void CqNotifier::add_peer(link::Peer& peer) {
    const std::lock_guard guard(channel_.lock_);
    sources_.push_back({&peer, &peer.get_arm_word(arm_word_index_)});
    if (!is_armed()) return;
    arm_source(sources_.back(), state_);
    link::ArmWord::fence_after_arming();
}

void CqNotifier::remove_peer(link::Peer& peer) {
    const std::lock_guard guard(channel_.lock_);
    const auto found = std::ranges::find(sources_, &peer, &Source::peer);
    const Source source = *found;
    sources_.erase(found);
    if (is_armed() && disarm_source(source).is_claimed()) {
        disarm_and_queue_event();
        channel_.signal_locally();
    }
    if (source.is_importer) channel_.remove_importer(peer);
}

}  // namespace pinbell::verbs
