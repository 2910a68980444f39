// Allocates endpoint indices, and dispatches each incoming message to its QP's responder.
#pragma once

#include <array>
#include <atomic>
#include <bitset>
#include <mutex>

#include "link/peer.hpp"
#include "verbs/responder.hpp"

namespace pinbell::verbs {

class Dispatcher {
public:
    /// The endpoint index of a QP or an SRQ. Allocation is round-robin, which delays reuse.
    class Index {
    public:
        explicit Index(Dispatcher& dispatcher);
        ~Index();
        Index(const Index&) = delete;
        Index& operator=(const Index&) = delete;

        uint32_t get_value() const { return value_; }

    private:
        Dispatcher& dispatcher_;
        uint32_t value_;
    };

    /// Replaces the inbound lock for a UD QP, to which any peer may send.
    os::BiasedLock& get_datagram_lock(uint32_t qp_number) {
        return datagram_locks_[qp_number % datagram_locks_.size()];
    }
    /// Requires the datagram lock. A null `responder` detaches.
    void attach_for_datagrams(uint32_t qp_number, Responder* responder) {
        entries_[link::get_endpoint_index(qp_number)].datagram_responder = responder;
    }

    /// attach() and detach() require the peer's inbound lock.
    void attach(uint32_t qp_number, const link::Peer& peer, Responder& responder) {
        Entry& entry = entries_[link::get_endpoint_index(qp_number)];
        entry.responder = &responder;
        entry.peer.store(&peer, std::memory_order_relaxed);
    }

    void detach(uint32_t qp_number) {
        entries_[link::get_endpoint_index(qp_number)].peer.store(nullptr,
                                                                 std::memory_order_relaxed);
    }

    template <class StopCondition>
    link::DrainResult deliver(link::Peer& peer, StopCondition&& should_stop) {
        if (!peer.has_message()) return link::DrainResult::complete;
        std::unique_lock guard(peer.get_inbound_lock(), std::defer_lock);
        // A caller that needs no message does not wait for a thread that is delivering them.
        if (!should_stop()) {
            guard.lock();
        } else if (!guard.try_lock()) {
            return link::DrainResult::complete;
        }
        const link::DrainResult result = peer.drain_ring(
            [&](const link::RingHeader& header, std::byte* payload) {
                const Entry& entry = entries_[link::get_endpoint_index(header.connection)];
                if (entry.peer.load(std::memory_order_relaxed) != &peer)
                    return deliver_datagram(header, payload);
                return entry.responder->handle_message(header, payload);
            },
            should_stop);
        guard.unlock();
        peer.report_ring_progress();
        return result;
    }

    link::DrainResult deliver(link::Peer& peer) {
        return deliver(peer, [] { return false; });
    }

    [[gnu::noinline]] link::NakCode deliver_datagram(const link::RingHeader& header,
                                                     const std::byte* payload);

private:
    struct Entry {
        std::atomic<const link::Peer*> peer;
        Responder* responder = nullptr;  // guarded by that peer's inbound lock
        Responder* datagram_responder = nullptr;
    };

    std::array<Entry, link::endpoint_count> entries_;
    std::array<os::BiasedLock, 64> datagram_locks_;
    std::mutex lock_;  // guards the rest
    std::bitset<link::endpoint_count> allocated_;
    uint32_t last_index_ = 0;
};

}  // namespace pinbell::verbs
