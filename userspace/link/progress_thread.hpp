// The progress thread, one for each process. It owns the liveness futex, and sleeps until a peer
// connects, rings a doorbell or exits, or until a deferred WQE is due for a retry. It polls a ring
// only while that peer streams requests through it.
#pragma once

#include <future>
#include <memory>
#include <optional>
#include <vector>

#include "link/peer_table.hpp"
#include "os/thread.hpp"

namespace pinbell::link {

/// Callbacks from the link layer into the verbs layer.
class ProgressHandler {
public:
    /// Handles the messages in the inbound ring of `peer`.
    virtual DrainResult deliver_messages(Peer& peer) = 0;
    /// May be the first notification of `peer`.
    virtual void on_peer_doorbell(const std::shared_ptr<Peer>& peer) = 0;
    virtual void on_peer_disconnect(const std::shared_ptr<Peer>& peer) = 0;
    /// Called after a doorbell or a disconnection, either of which may unblock deferred WQEs.
    virtual void resume_deferred_work() = 0;
    /// Called when the timer of ProgressThread::arm_timer() expires.
    virtual void on_timer() = 0;

protected:
    ~ProgressHandler() = default;
};

class ProgressThread {
public:
    ProgressThread(SharedSegment& segment, PeerTable& peer_table, const os::EdgeEpoll& epoll,
                   ProgressHandler& handler);
    ~ProgressThread();
    ProgressThread(const ProgressThread&) = delete;
    ProgressThread& operator=(const ProgressThread&) = delete;

    void arm_timer(os::Duration delay) const { timer_.fire_after(delay); }

    /// If true, the thread can be neither woken nor joined, and this object must not be destroyed.
    bool has_lost_descriptors() const {
        return stop_.get() < 0 || epoll_.get_descriptor().get() < 0;
    }

private:
    struct ActivePeer {
        uint64_t tag;
        bool has_event = true;
        os::Clock::time_point polling_end;  // in the future while it streams queued requests
    };

    void run_event_loop(os::LivenessFutex& liveness);
    void handle_event(const epoll_event& event);
    bool service_peer(ActivePeer& active_peer);
    void stop_polling_if_contended();

    PeerTable& peer_table_;
    const os::EdgeEpoll& epoll_;
    ProgressHandler& handler_;
    os::Timer timer_;
    os::Descriptor stop_;
    bool is_stopping_ = false;
    std::vector<ActivePeer> active_peers_;  // those whose rings may hold messages
    os::Clock::time_point next_yield_;
    os::Clock::time_point contention_end_;  // no polling before this
    std::promise<void> start_;
    std::future<void> started_ = start_.get_future();
    std::optional<os::Thread> thread_;
};

}  // namespace pinbell::link
