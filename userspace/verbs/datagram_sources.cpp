#include "verbs/datagram_sources.hpp"

#include "verbs/completion_queue.hpp"

namespace pinbell::verbs {

struct DatagramSources::CqEntry {
    size_t qp_count = 0;
    std::map<const link::Peer*, CompletionQueue::PeerSubscription> subscriptions;
};

DatagramSources::DatagramSources(Dispatcher& dispatcher) : dispatcher_(dispatcher) {}
DatagramSources::~DatagramSources() = default;

// If this throws midway, the peer's next doorbell completes the subscriptions.
void DatagramSources::add_peer(const std::shared_ptr<link::Peer>& peer) {
    const std::lock_guard guard(lock_);
    bool& is_subscribed = peers_[peer];
    if (is_subscribed) return;
    for (const auto& [cq, entry] : cqs_) entry->subscriptions.try_emplace(peer.get(), *cq, *peer);
    is_subscribed = true;
}

void DatagramSources::remove_peer(const std::shared_ptr<link::Peer>& peer) {
    const std::lock_guard guard(lock_);
    for (const auto& [cq, entry] : cqs_) entry->subscriptions.erase(peer.get());
    peers_.erase(peer);
}

void DatagramSources::add_cq(CompletionQueue& cq) {
    const std::lock_guard guard(lock_);
    if (!cqs_.contains(&cq)) {
        auto entry = std::make_unique<CqEntry>();
        for (const auto& [peer, is_subscribed] : peers_)
            entry->subscriptions.try_emplace(peer.get(), cq, *peer);
        cqs_.emplace(&cq, std::move(entry));
    }
    ++cqs_.at(&cq)->qp_count;
}

void DatagramSources::remove_cq(CompletionQueue& cq) {
    const std::lock_guard guard(lock_);
    if (--cqs_.at(&cq)->qp_count == 0) cqs_.erase(&cq);
}

void DatagramSources::deliver_all() {
    const std::lock_guard guard(lock_);
    for (const auto& [peer, is_subscribed] : peers_) dispatcher_.deliver(*peer);
}

}  // namespace pinbell::verbs
