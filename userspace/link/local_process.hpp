// The link layer's per-process state: shared segment, statistics, peer table and progress thread.
#pragma once

#include <atomic>
#include <chrono>
#include <utility>

#include "link/progress_thread.hpp"
#include "link/stats_segment.hpp"
#include "link/unmap_listener.hpp"

namespace pinbell::link {

/// How long revocation waits for a peer's copy. A running peer needs about 1 ms.
constexpr os::Duration revocation_timeout = std::chrono::seconds(2);

class LocalProcess {
public:
    LocalProcess(os::Settings settings, ProgressHandler& handler)
        : settings_(std::move(settings)),
          handler_(handler),
          peer_table_(settings_, segment_, progress_epoll_,
                      [this] { progress_thread_.arm_timer(os::Duration(1)); }),
          progress_thread_(segment_, peer_table_, progress_epoll_, handler) {}

    const os::Settings& get_settings() const { return settings_; }
    SharedSegment& get_segment() { return segment_; }
    StatsSegment& get_stats_segment() { return stats_segment_; }
    PeerTable& get_peer_table() { return peer_table_; }
    UnmapListener& get_unmap_listener() { return unmap_listener_; }
    const ProgressThread& get_progress_thread() const { return progress_thread_; }

    /// Returns a new id for a protection domain, an export or a completion channel.
    uint32_t allocate_id() { return next_id_.fetch_add(1, std::memory_order_relaxed); }

    /// For a revoked key or connection: whether `peer` holds no matching hazard and its queued
    /// messages have been delivered. Does not block.
    bool is_quiescent(Peer& peer, HazardFilter filter) {
        return !peer.holds_hazard(filter) &&
               handler_.deliver_messages(peer) == DrainResult::complete;
    }

    /// Returns false if `peer` is alive and still not quiescent after revocation_timeout.
    bool wait_for_quiescence(Peer& peer, HazardFilter filter) {
        return os::wait_until(revocation_timeout, [&] { return is_quiescent(peer, filter); }) ||
               !peer.is_process_alive();
    }

private:
    const os::Settings settings_;
    ProgressHandler& handler_;
    SharedSegment segment_;
    StatsSegment stats_segment_;
    os::EdgeEpoll progress_epoll_;
    PeerTable peer_table_;
    std::atomic<uint32_t> next_id_{1};
    UnmapListener unmap_listener_;
    ProgressThread progress_thread_;
};

}  // namespace pinbell::link
