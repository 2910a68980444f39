#include "verbs/completion_channel.hpp"

#include <algorithm>

#include "verbs/cq_notifier.hpp"

namespace pinbell::verbs {
namespace {

/// A running peer signals about 1 µs after its claim.
constexpr os::Duration signal_timeout = std::chrono::microseconds(200);

}  // namespace

CompletionChannel::CompletionChannel(Context& owner)
    : device_(owner.get_device()),
      id_(device_.get_process().allocate_id() & link::ArmWord::max_channel_id),
      eventfd_(std::make_shared<DeferredWakeup::Eventfd>(os::create_eventfd(0))) {
    context = &owner.context;
    fd = eventfd_->descriptor.get();
}

ibv_cq* CompletionChannel::pop_event() {
    while (const uint64_t signal_count = os::read_eventfd(eventfd_->descriptor)) {
        std::unique_lock guard(lock_);
        unread_signal_count_ -= static_cast<uint32_t>(signal_count);
        if (queued_notifiers_.size() <= 1) collect_claims();
        // A program that found the descriptor readable must not block here, so a signal that came
        // after its event repeats that event.
        if (queued_notifiers_.empty() && std::exchange(has_late_signal_, false) && last_notifier_ &&
            !os::is_non_blocking(eventfd_->descriptor))
            queue_event(*last_notifier_);
        ibv_cq* const cq = take_event();
        restore_readiness(guard, signal_timeout);
        if (cq) return cq;
    }
    return nullptr;
}

void CompletionChannel::queue_event(CqNotifier& notifier) {
    if (notifier.queued_event_count_++ == 0)
        queued_notifiers_.splice(queued_notifiers_.end(), idle_notifiers_, notifier.list_iterator_);
}

ibv_cq* CompletionChannel::take_event() {
    if (queued_notifiers_.empty()) return nullptr;
    CqNotifier& notifier = *queued_notifiers_.front();
    auto& list = --notifier.queued_event_count_ == 0 ? idle_notifiers_ : queued_notifiers_;
    list.splice(list.end(), queued_notifiers_, notifier.list_iterator_);
    ++notifier.event_counter_.delivered_count;
    last_notifier_ = &notifier;
    return &notifier.cq_;
}

void CompletionChannel::collect_claims() {
    for (CqNotifier* notifier : queued_notifiers_) notifier->collect_claim();
    for (auto next = idle_notifiers_.begin(); next != idle_notifiers_.end();)
        (*next++)->collect_claim();  // may move it to the other list
    // Each signal follows its claim, so any surplus was late, or written by a faulty peer.
    unread_signal_count_ = std::max<int64_t>(unread_signal_count_, 0);
}

void CompletionChannel::signal_locally() {
    ++unread_signal_count_;
    DeferredWakeup::signal(eventfd_);
}

/// Makes the eventfd readable if an event is queued, and otherwise reads the remaining signals.
/// Unlocks while it waits, since another thread may have read a signal and not yet counted it.
void CompletionChannel::restore_readiness(std::unique_lock<std::mutex>& guard,
                                          os::Duration timeout) {
    const auto is_drained = [&] { return !queued_notifiers_.empty() || unread_signal_count_ <= 0; };
    if (!is_drained()) {
        guard.unlock();
        os::wait_until(timeout, [&] {
            const std::lock_guard retry_guard(lock_);
            unread_signal_count_ -=
                static_cast<uint32_t>(os::try_read_eventfd(eventfd_->descriptor));
            collect_claims();
            return is_drained();
        });
        guard.lock();
    }
    if (!queued_notifiers_.empty()) return signal_locally();
    if (is_drained()) return;
    unread_signal_count_ = 0;
    has_late_signal_ = true;
}

// If the message cannot be sent, the peer wakes the progress thread instead.
void CompletionChannel::add_importer(const link::Peer& peer) {
    if (importers_[&peer]++ != 0) return;
    os::catch_to_errno("passing a completion channel to a peer", [&] {
        link::ControlMessage message{{.type = link::ControlHeader::add_channel, .id = id_}};
        message.descriptors.push_back(eventfd_->descriptor.duplicate());
        device_.get_process().get_peer_table().send_message(peer, std::move(message));
    });
}

void CompletionChannel::remove_importer(const link::Peer& peer) {
    if (--importers_.at(&peer) != 0) return;
    importers_.erase(&peer);
    os::catch_to_errno("withdrawing a completion channel from a peer", [&] {
        device_.get_process().get_peer_table().send_message(
            peer, {{.type = link::ControlHeader::remove_channel, .id = id_}});
    });
}

}  // namespace pinbell::verbs
