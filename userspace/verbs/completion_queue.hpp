// A CQ. It is private to its process; polling it delivers the messages in its peers' rings.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "verbs/completion_cursor.hpp"
#include "verbs/cq_notifier.hpp"
#include "verbs/poll_backoff.hpp"
#include "verbs/protection_domain.hpp"
#include "verbs/receive_moderation.hpp"

namespace pinbell::verbs {

/// The number of a work queue's WQEs that polling has freed.
using FreedWqeCount = std::atomic<uint32_t>;

inline uint64_t get_device_clock_ns() {
    return os::Duration(os::Clock::now().time_since_epoch()).count();
}

class CompletionQueue : public Handle<CompletionQueue, Extensible<ibv_cq, ibv_cq_ex>> {
public:
    static constexpr const char* type_name = "completion queue";
    static constexpr uint32_t max_count = max_cq_count;

    CompletionQueue(Context& owner, const ibv_cq_init_attr_ex& init_attr);
    void check_unused() const { ref_count.check_unreferenced("work queues"); }
    void tear_down();
    void wait_for_event_acks();

    /// `timestamps` may be null, and is not written if the CQ records none.
    int poll(int count, ibv_wc* wcs, uint64_t* timestamps = nullptr);
    bool has_completions();
    void resize(int depth);
    void arm(bool solicited_only);
    bool is_armed() const { return notifier_ && notifier_->is_armed(); }
    uint32_t get_arm_word_index() const { return notifier_ ? notifier_->get_arm_word_index() : 0; }
    void record_send() { moderation_.record_send(); }

    /// Returns false if the CQ has overrun and the CQE is lost. `fill` writes the CQE in place:
    /// copying a struct whose fields were just stored causes a store-forwarding stall.
    template <class Fill>
    bool push(FreedWqeCount& freed, uint32_t freed_count, bool solicited, Fill&& fill) {
        const std::lock_guard guard(push_lock_);
        const uint32_t tail = tail_.load(std::memory_order_relaxed);
        // Pairs with the release in pop_completions().
        if (tail - head_.load(std::memory_order_acquire) >= mask_ ||
            has_overrun_.load(std::memory_order_relaxed)) [[unlikely]] {
            report_overrun();
            return false;
        }
        Cqe& entry = entries_[tail & mask_];
        entry.wc = {};
        fill(entry.wc);
        entry.freed = &freed;
        entry.freed_count = freed_count;
        if (timestamps_) [[unlikely]]
            timestamps_[tail & mask_] = get_device_clock_ns();
        // Publishes the CQE and its message's data; pairs with the acquire in size().
        tail_.store(tail + 1, std::memory_order_release);
        if (is_armed()) notifier_->raise_event(solicited || entry.wc.status != IBV_WC_SUCCESS);
        return true;
    }

    /// Removes the CQEs of one work queue.
    void purge(const FreedWqeCount& freed);

    /// While one exists, polling the CQ delivers the messages in that peer's ring.
    class PeerSubscription {
    public:
        PeerSubscription(CompletionQueue& cq, link::Peer& peer) : cq_(cq), peer_(peer) {
            cq.add_peer(peer);
        }
        ~PeerSubscription() { cq_.remove_peer(peer_); }
        PeerSubscription(const PeerSubscription&) = delete;
        PeerSubscription& operator=(const PeerSubscription&) = delete;

    private:
        CompletionQueue& cq_;
        link::Peer& peer_;
    };

    RefCount ref_count;
    CompletionCursor cursor;

private:
    struct Cqe {
        ibv_wc wc;
        FreedWqeCount* freed;
        uint32_t freed_count;  // stored in *freed when this CQE is polled
    };

    struct Source {
        link::Peer* peer;
        uint32_t connection_count;
    };

    uint32_t size() const {
        return tail_.load(std::memory_order_acquire) - head_.load(std::memory_order_relaxed);
    }
    void add_peer(link::Peer& peer);
    void remove_peer(link::Peer& peer);
    int pop_completions(uint32_t count, ibv_wc* wcs, uint64_t* timestamps);
    [[gnu::cold, gnu::noinline]] void notify_deferred_completion();
    void deliver_round_robin(uint32_t requested_count);
    void deliver_all();
    [[gnu::noinline]] void report_overrun();

    Context& owner_;
    Device& device_;
    std::unique_ptr<CqNotifier> notifier_;  // null without a channel
    RefCount::Ref parent_domain_{nullptr};
    // Changing these three needs both locks.
    uint32_t mask_;
    std::unique_ptr<Cqe[]> entries_;
    std::unique_ptr<uint64_t[]> timestamps_;  // parallel to entries_; null unless requested
    EventCounter async_event_counter_;
    PollBackoff backoff_;

    os::BiasedLock poll_lock_;  // guards these; taken before a peer's inbound lock
    std::atomic<uint32_t> head_{0};
    std::vector<Source> sources_;
    size_t source_index_ = 0;
    ReceiveModeration moderation_;

    os::BiasedLock push_lock_;  // guards writes to these; taken last
    std::atomic<uint32_t> tail_{0};
    std::atomic<bool> has_overrun_{false};
};

}  // namespace pinbell::verbs
