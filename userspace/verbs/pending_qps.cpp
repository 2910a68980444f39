#include "verbs/pending_qps.hpp"

#include <algorithm>

#include "verbs/queue_pair.hpp"

namespace pinbell::verbs {
namespace {

constexpr auto relaxed = std::memory_order_relaxed;

constexpr os::Duration initial_interval = std::chrono::microseconds(100);
constexpr os::Duration default_interval = std::chrono::milliseconds(1);
constexpr os::Duration max_interval = std::chrono::milliseconds(5);
/// Bounds how late a sleeping application learns of a peer's exit. Hundreds of processes may wake
/// at this interval.
constexpr os::Duration liveness_interval = std::chrono::milliseconds(8);

/// The cost of on_timer() grows with the number of pending QPs.
os::Duration get_timer_interval(size_t pending_count) {
    return std::clamp<os::Duration>(initial_interval * pending_count, default_interval,
                                    max_interval);
}

}  // namespace

PendingQpList::PendingQpList(std::function<void(os::Duration)> arm_timer)
    : arm_timer_(std::move(arm_timer)) {
    // Reserved so that posting never allocates.
    listed_.reserve(link::endpoint_count);
    running_.reserve(link::endpoint_count);
}

/// Requires list_lock_. Returns whether the timer was armed.
bool PendingQpList::insert(QueuePair& qp) {
    was_added_since_timer_ = true;
    if (!qp.membership.is_listed.load(relaxed)) {
        qp.membership.is_listed.store(true, relaxed);
        listed_.push_back(&qp);
        size_.store(listed_.size(), relaxed);
    }
    return std::exchange(is_timer_armed_, true);
}

void PendingQpList::add(QueuePair& qp, ProgressSource source) {
    const std::lock_guard guard(list_lock_);
    needs_retries_ = true;
    const bool is_timer_due_soon = insert(qp) && interval_ != liveness_interval;
    qp.membership.was_polled.store(is_timer_due_soon && source == ProgressSource::application,
                                   relaxed);
    if (is_timer_due_soon) return;
    interval_ = initial_interval;
    arm_timer_(interval_);
}

void PendingQpList::add_awaiting_doorbell(QueuePair& qp) {
    const std::lock_guard guard(list_lock_);
    qp.membership.was_polled.store(false, relaxed);
    if (insert(qp)) return;
    interval_ = liveness_interval;
    arm_timer_(interval_);
}

void PendingQpList::keep_listed(QueuePair& qp) {
    if (!qp.membership.is_listed.load(relaxed) || !qp.membership.was_polled.load(relaxed))
        add(qp, ProgressSource::application);
}

void PendingQpList::remove(QueuePair& qp) {
    const std::lock_guard running_guard(running_lock_);
    const std::lock_guard guard(list_lock_);
    if (qp.membership.is_listed.exchange(false)) std::erase(listed_, &qp);
    size_.store(listed_.size(), relaxed);
}

/// A QP that still has work adds itself again.
template <class Filter>
void PendingQpList::resume_matching(ProgressSource source, Filter&& filter) {
    {
        const std::lock_guard guard(list_lock_);
        std::erase_if(listed_, [&](QueuePair* qp) {
            if (!filter(*qp)) return false;
            qp->membership.is_listed.store(false, relaxed);
            running_.push_back(qp);
            return true;
        });
        size_.store(listed_.size(), relaxed);
    }
    bool has_retry_errors = false;
    for (QueuePair* qp : running_) has_retry_errors |= qp->resume(source);
    if (has_retry_errors) report_retry_errors(source);
    running_.clear();
}

/// An adapter detects a dead peer only by a timeout, long after it has reported all of that peer's
/// completions. Applications that stop at an expected completion count rely on that order.
void PendingQpList::report_retry_errors(ProgressSource source) {
    for (QueuePair* qp : running_) qp->resume(source);
    for (QueuePair* qp : running_) qp->report_retry_error(source);
}

void PendingQpList::resume_for_cq(const CompletionQueue& cq) {
    const std::unique_lock guard(running_lock_, std::try_to_lock);
    if (guard)
        resume_matching(ProgressSource::application,
                        [&](const QueuePair& qp) { return qp.uses_cq(cq); });
}

void PendingQpList::resume_all() {
    const std::lock_guard guard(running_lock_);
    resume_matching(ProgressSource::progress_thread, [](const QueuePair&) { return true; });
}

void PendingQpList::send_deferred_datagrams() {
    const std::lock_guard guard(running_lock_);
    {
        const std::lock_guard list_guard(list_lock_);
        running_ = listed_;
    }
    for (QueuePair* qp : running_) qp->send_deferred_datagrams();
    running_.clear();
}

void PendingQpList::on_timer() {
    {
        const std::lock_guard guard(running_lock_);
        resume_matching(ProgressSource::progress_thread,
                        [](QueuePair& qp) { return !qp.membership.was_polled.exchange(false); });
    }
    const std::lock_guard guard(list_lock_);
    // Keeping the timer armed across short gaps saves a busy application the system call that arms
    // it.
    is_timer_armed_ = std::exchange(was_added_since_timer_, false) || !listed_.empty();
    interval_ = std::exchange(needs_retries_, false)
                    ? std::min(2 * interval_, get_timer_interval(listed_.size()))
                    : liveness_interval;
    if (is_timer_armed_) arm_timer_(interval_);
}

}  // namespace pinbell::verbs
