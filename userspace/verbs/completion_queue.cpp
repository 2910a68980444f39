#include "verbs/completion_queue.hpp"

#include <algorithm>
#include <bit>

#include "verbs/limits.hpp"

namespace pinbell::verbs {
namespace {

uint32_t get_index_mask(int depth) {
    if (depth < 1 || static_cast<uint32_t>(depth) > max_cq_depth)
        os::throw_error(EINVAL, "cqe is {}; expected 1 to {}", depth, max_cq_depth);
    return std::bit_ceil(static_cast<uint32_t>(depth) + 1) - 1;
}

constexpr uint64_t timestamp_fields =
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

}  // namespace

CompletionQueue::CompletionQueue(Context& owner, const ibv_cq_init_attr_ex& init_attr)
    : owner_(owner),
      device_(owner.get_device()),
      mask_(get_index_mask(static_cast<int>(init_attr.cqe))),
      entries_(new Cqe[mask_ + 1]) {
    if (init_attr.comp_vector != 0)
        os::throw_error(EINVAL, "comp_vector is {}; expected 0", init_attr.comp_vector);
    const uint32_t flags =
        (init_attr.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? init_attr.flags : 0;
    check_supported("comp_mask", init_attr.comp_mask,
                    IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD);
    check_supported("flags", flags, IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
    check_supported("wc_flags", init_attr.wc_flags, IBV_WC_STANDARD_FLAGS | timestamp_fields);
    if ((init_attr.wc_flags & timestamp_fields) != 0) timestamps_.reset(new uint64_t[mask_ + 1]);

    bool is_single_threaded = flags != 0;
    if ((init_attr.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0) {
        auto& parent = owner.get_owned<ProtectionDomain>(init_attr.parent_domain);
        if (!parent.is_parent())
            os::throw_error(EINVAL, "parent_domain is a PD; expected a parent domain");
        parent_domain_ = RefCount::Ref(&parent.ref_count);
        is_single_threaded |= parent.is_single_threaded();
    }
    if (is_single_threaded) {
        cursor.disable_lock();
        poll_lock_.set_single_threaded();
        push_lock_.set_single_threaded();
    }
    if (init_attr.channel)
        notifier_ = std::make_unique<CqNotifier>(
            owner.get_owned<CompletionChannel>(init_attr.channel), *this);
    context = &owner.context;
    channel = init_attr.channel;
    cq_context = init_attr.cq_context;
    cqe = static_cast<int>(mask_);
    CompletionCursor::install_ops(get_extended());
}

void CompletionQueue::resize(int depth) {
    const uint32_t mask = get_index_mask(depth);
    std::unique_ptr<Cqe[]> entries(new Cqe[mask + 1]);
    const std::lock_guard poll_guard(poll_lock_);
    std::unique_ptr<uint64_t[]> timestamps(timestamps_ ? new uint64_t[mask + 1] : nullptr);
    deliver_all();
    const std::lock_guard push_guard(push_lock_);
    if (size() > static_cast<uint32_t>(depth))
        os::throw_error(EINVAL, "cqe is {}, but the CQ holds {} CQEs", depth, size());
    for (uint32_t index = head_; index != tail_; ++index) {
        entries[index & mask] = entries_[index & mask_];
        if (timestamps) timestamps[index & mask] = timestamps_[index & mask_];
    }
    entries_.swap(entries);
    timestamps_.swap(timestamps);
    mask_ = mask;
    cqe = static_cast<int>(mask);
}

void CompletionQueue::tear_down() {
    owner_.get_async_events().discard(async_event_counter_);
    if (notifier_) notifier_->detach();
}

void CompletionQueue::wait_for_event_acks() {
    if (notifier_)
        notifier_->get_event_counter().wait_for_event_acks<ibv_cq>(*this, comp_events_completed);
    async_event_counter_.wait_for_event_acks<ibv_cq>(*this, async_events_completed);
}

int CompletionQueue::poll(int count, ibv_wc* wcs, uint64_t* timestamps) {
    if (count < 0) return -EINVAL;
    const auto requested_count = static_cast<uint32_t>(count);
    const size_t pending_count = device_.get_pending_qps().size();
    if (pending_count != 0 && backoff_.should_retry(pending_count))
        device_.get_pending_qps().resume_for_cq(*this);
    std::unique_lock guard(poll_lock_);
    if (moderation_.should_delay() && size() == 0) [[unlikely]]
        ReceiveModeration::delay();
    deliver_round_robin(requested_count);
    const int polled_count = pop_completions(requested_count, wcs, timestamps);
    const size_t source_count = sources_.size();
    moderation_.record_poll(std::max(polled_count, 0), requested_count, source_count);
    guard.unlock();
    polled_count != 0 ? backoff_.record_success()
                      : backoff_.record_empty_poll(source_count, pending_count);
    return polled_count;
}

/// Each poll starts after the peer that satisfied the previous one, so that no peer starves.
void CompletionQueue::deliver_round_robin(uint32_t requested_count) {
    const auto should_stop = [&] { return size() >= requested_count; };
    for (size_t remaining = sources_.size(); remaining != 0; --remaining) {
        if (++source_index_ >= sources_.size()) source_index_ = 0;
        device_.get_dispatcher().deliver(*sources_[source_index_].peer, should_stop);
        if (should_stop()) return;
    }
}

int CompletionQueue::pop_completions(uint32_t count, ibv_wc* wcs, uint64_t* timestamps) {
    count = std::min(count, size());
    if (count == 0)
        return has_overrun_.load(std::memory_order_relaxed) && size() == 0 ? -EOVERFLOW : 0;
    const uint32_t head = head_.load(std::memory_order_relaxed);
    for (uint32_t i = 0; i < count; ++i) {
        const Cqe& entry = entries_[(head + i) & mask_];
        if (entry.wc.status == IBV_WC_RETRY_EXC_ERR && i != 0) [[unlikely]] {
            count = i;
            notify_deferred_completion();
            break;
        }
        wcs[i] = entry.wc;
        if (timestamps && timestamps_) timestamps[i] = timestamps_[(head + i) & mask_];
        // Frees the WQEs; pairs with the acquire in the work queue's check_wr().
        entry.freed->store(entry.freed_count, std::memory_order_release);
    }
    // Frees the CQEs; pairs with the acquire in push().
    head_.store(head + count, std::memory_order_release);
    return static_cast<int>(count);
}

/// IBV_WC_RETRY_EXC_ERR is never returned in one poll with earlier CQEs; see
/// PendingQpList::report_retry_errors(). To the application, it arrives just after this poll.
void CompletionQueue::notify_deferred_completion() {
    const std::lock_guard push_guard(push_lock_);
    if (is_armed()) notifier_->raise_event(true);
}

void CompletionQueue::arm(bool solicited_only) {
    if (!notifier_) return;
    {
        const std::lock_guard guard(poll_lock_);
        deliver_all();  // earlier messages must raise no event
        {
            const std::lock_guard push_guard(push_lock_);
            notifier_->arm(solicited_only);
        }
        deliver_all();
    }
    // The program may now sleep, so deferred WQEs cannot rely on its polls.
    if (device_.get_pending_qps().size() != 0) device_.get_pending_qps().resume_for_cq(*this);
}

bool CompletionQueue::has_completions() {
    const std::lock_guard guard(poll_lock_);
    deliver_all();
    return size() != 0;
}

void CompletionQueue::deliver_all() {
    for (const Source& source : sources_) device_.get_dispatcher().deliver(*source.peer);
}

void CompletionQueue::report_overrun() {
    if (has_overrun_.exchange(true)) return;
    os::log_warning("a CQ with cqe {} has overrun; poll it more often or increase cqe", mask_);
    owner_.get_async_events().push({.element = {.cq = this}, .event_type = IBV_EVENT_CQ_ERR},
                                   async_event_counter_);
}

void CompletionQueue::purge(const FreedWqeCount& freed) {
    const std::lock_guard poll_guard(poll_lock_);
    const std::lock_guard push_guard(push_lock_);
    uint32_t write_index = head_;
    for (uint32_t index = head_; index != tail_; ++index) {
        if (entries_[index & mask_].freed == &freed) continue;
        if (timestamps_) timestamps_[write_index & mask_] = timestamps_[index & mask_];
        entries_[write_index++ & mask_] = entries_[index & mask_];
    }
    tail_ = write_index;
}

void CompletionQueue::add_peer(link::Peer& peer) {
    const std::lock_guard guard(poll_lock_);
    if (const auto source = std::ranges::find(sources_, &peer, &Source::peer);
        source != sources_.end()) {
        ++source->connection_count;
        return;
    }
    if (sources_.size() == sources_.capacity()) sources_.reserve(2 * sources_.size() + 1);
    if (notifier_) notifier_->add_peer(peer);
    sources_.push_back({&peer, 1});  // cannot throw
}

void CompletionQueue::remove_peer(link::Peer& peer) {
    const std::lock_guard guard(poll_lock_);
    const auto source = std::ranges::find(sources_, &peer, &Source::peer);
    if (--source->connection_count != 0) return;
    sources_.erase(source);
    if (notifier_) notifier_->remove_peer(peer);
}

}  // namespace pinbell::verbs
