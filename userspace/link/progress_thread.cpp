#include "link/progress_thread.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <thread>
#include <utility>

#include "os/cpu.hpp"

namespace pinbell::link {
namespace {

enum Tag : uint64_t { timer_tag, stop_tag, peer_table_tag };
static_assert(peer_table_tag < PeerTable::first_peer_tag);

/// A ring is polled for this long after its last streamed request.
constexpr os::Duration polling_timeout = std::chrono::microseconds(100);
constexpr os::Duration polling_pause = std::chrono::microseconds(1);
constexpr os::Duration yield_interval = std::chrono::microseconds(200);
constexpr os::Duration contended_yield_duration = std::chrono::microseconds(200);
constexpr os::Duration contention_period = std::chrono::milliseconds(5);

}  // namespace

ProgressThread::ProgressThread(SharedSegment& segment, PeerTable& peer_table,
                               const os::EdgeEpoll& epoll, ProgressHandler& handler)
    : peer_table_(peer_table), epoll_(epoll), handler_(handler), stop_(os::create_eventfd(0)) {
    epoll_.add(timer_.get_descriptor(), EPOLLIN, timer_tag);
    epoll_.add(stop_, EPOLLIN, stop_tag);
    epoll_.add(peer_table_.get_descriptor(), EPOLLIN, peer_table_tag);
    // Preallocated, so that an allocation failure cannot lose a doorbell or a disconnection.
    active_peers_.reserve(2 * process_index_limit);
    thread_.emplace("pinbell-async",
                    [this, &segment] { run_event_loop(segment.get_layout().liveness); });
    started_.get();
}

ProgressThread::~ProgressThread() {
    os::signal_eventfd(stop_);
}

void ProgressThread::run_event_loop(os::LivenessFutex& liveness) {
    std::optional<os::LivenessFutex::Owner> liveness_owner;
    try {
        liveness_owner.emplace(liveness);
    } catch (...) {
        return start_.set_exception(std::current_exception());
    }
    start_.set_value();

    std::array<epoll_event, 64> buffer;
    while (!is_stopping_) {
        std::span<epoll_event> events;
        // Fails only if the program has closed the epoll descriptor. Peers then see a peer exit.
        if (os::catch_to_errno("the progress thread", [&] {
                events = epoll_.wait(buffer, active_peers_.empty() ? -1 : 0);
            }) != 0)
            return;
        for (const epoll_event& event : events)
            os::catch_to_errno("the progress thread", [&] { handle_event(event); });
        if (active_peers_.empty()) continue;
        const bool has_peer_event = std::ranges::any_of(active_peers_, &ActivePeer::has_event);
        for (ActivePeer& active_peer : active_peers_) {
            if (!service_peer(active_peer)) active_peer.tag = 0;
        }
        std::erase_if(active_peers_, [](const ActivePeer& peer) { return peer.tag == 0; });
        if (has_peer_event) handler_.resume_deferred_work();
        stop_polling_if_contended();
    }
}

/// Polling must take only an idle CPU: it would slow down the program, and its own preemption
/// would stall the requester. A yield that returns late shows that another thread was runnable.
void ProgressThread::stop_polling_if_contended() {
    const auto start = os::Clock::now();
    const auto is_polled = [&](const ActivePeer& peer) { return peer.polling_end > start; };
    if (start < next_yield_ || std::ranges::none_of(active_peers_, is_polled)) return;
    std::this_thread::yield();
    const auto end = os::Clock::now();
    next_yield_ = end + yield_interval;
    if (end - start >= contended_yield_duration) contention_end_ = end + contention_period;
}

void ProgressThread::handle_event(const epoll_event& event) {
    const uint64_t tag = event.data.u64;
    if (tag == timer_tag) return handler_.on_timer();
    if (tag == peer_table_tag) return peer_table_.poll_control_sockets();
    if (tag == stop_tag) {
        is_stopping_ = true;
        return;
    }
    if (const auto peer = std::ranges::find(active_peers_, tag, &ActivePeer::tag);
        peer != active_peers_.end()) {
        peer->has_event = true;
    } else {
        active_peers_.push_back({tag});
    }
    if ((event.events & EPOLLHUP) == 0) return;
    // Peer exit, or a closed link: the peer's end of the control socket is gone.
    const auto peer = peer_table_.find_peer(tag);
    peer_table_.disconnect_peer(tag);
    if (!peer) return;
    handler_.deliver_messages(*peer);  // messages queued before the exit are valid
    handler_.on_peer_disconnect(peer);
}

/// Returns true if the peer needs servicing again.
bool ProgressThread::service_peer(ActivePeer& active_peer) {
    const auto peer = peer_table_.find_peer(active_peer.tag);
    if (!peer) return false;
    if (std::exchange(active_peer.has_event, false)) {
        os::catch_to_errno("the progress thread", [&] { handler_.on_peer_doorbell(peer); });
        if (TxChannel* tx_channel = peer->get_tx_channel())
            tx_channel->get_revocable_mappings().revoke_stale();
    }
    const bool has_request = peer->has_queued_request();
    const bool is_drained = handler_.deliver_messages(*peer) == DrainResult::complete;
    const bool has_backlog = is_drained && peer->has_message();
    const auto now = os::Clock::now();
    if (has_request && is_drained && now >= contention_end_)
        active_peer.polling_end = now + polling_timeout;
    const bool is_polling = now < active_peer.polling_end;
    // Until announce_sleep() no doorbell arrives, so each pass counts as one.
    active_peer.has_event = has_backlog && !is_polling;
    if (active_peer.has_event) return true;
    peer->get_doorbell().announce_sleep();
    if (is_polling) {
        // Reading each slot as it is written would take its cache line from the requester.
        for (const os::Deadline pause(polling_pause); !has_backlog && !pause.has_passed();)
            os::relax_cpu();
        return true;
    }
    active_peer.has_event =
        peer->has_message() && handler_.deliver_messages(*peer) == DrainResult::complete;
    return active_peer.has_event;
}

}  // namespace pinbell::link
