// The QPs that have deferred work. Polling a CQ drives them; otherwise the progress thread's timer
// does.
#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "os/biased_lock.hpp"
#include "os/deadline.hpp"

namespace pinbell::verbs {

class CompletionQueue;
class QueuePair;

enum class ProgressSource { application, progress_thread };

class PendingQpList {
public:
    /// Embedded in each QP.
    struct Membership {
        std::atomic<bool> is_listed{false};
        std::atomic<bool> was_polled{false};  // by the application, since the last on_timer()
    };

    /// `arm_timer` makes the progress thread call on_timer() once, after that delay.
    explicit PendingQpList(std::function<void(os::Duration)> arm_timer);

    /// May be called under any other lock.
    void add(QueuePair& qp, ProgressSource source);
    /// For a QP that a doorbell will resume. The timer only has to notice its peer's exit.
    void add_awaiting_doorbell(QueuePair& qp);
    /// As add() for the application, but usually without a lock. The caller holds the QP's lock, so
    /// a thread that is just removing the QP from the list resumes it afterwards.
    void keep_listed(QueuePair& qp);
    /// Waits for any thread that is resuming `qp`, so the caller must hold none of its locks.
    void remove(QueuePair& qp);

    size_t size() const { return size_.load(std::memory_order_relaxed); }
    [[gnu::noinline]] void resume_for_cq(const CompletionQueue& cq);
    void resume_all();
    void on_timer();
    /// Called at process exit.
    void send_deferred_datagrams();

private:
    bool insert(QueuePair& qp);
    template <class Filter>
    void resume_matching(ProgressSource source, Filter&& filter);
    [[gnu::cold, gnu::noinline]] void report_retry_errors(ProgressSource source);

    std::function<void(os::Duration)> arm_timer_;

    os::BiasedLock running_lock_;  // guards running_; taken before a QP's lock
    std::vector<QueuePair*> running_;

    os::BiasedLock list_lock_;  // guards the rest, and writes to a Membership
    std::vector<QueuePair*> listed_;
    std::atomic<size_t> size_{0};
    bool is_timer_armed_ = false;
    bool was_added_since_timer_ = false;
    bool needs_retries_ = false;  // add() was called since the last on_timer()
    os::Duration interval_{};
};

}  // namespace pinbell::verbs
