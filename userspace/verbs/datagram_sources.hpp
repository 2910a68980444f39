// Any process may send a datagram, so the receive CQ of a UD QP subscribes to every peer that has
// rung this process's doorbell. A sender rings it with its first datagram.
#pragma once

#include <map>
#include <memory>

#include "verbs/dispatcher.hpp"

namespace pinbell::verbs {

class CompletionQueue;

class DatagramSources {
public:
    explicit DatagramSources(Dispatcher& dispatcher);
    ~DatagramSources();

    void add_peer(const std::shared_ptr<link::Peer>& peer);
    void remove_peer(const std::shared_ptr<link::Peer>& peer);

    /// Reference-counted: called once for each UD QP whose receive CQ is `cq`.
    void add_cq(CompletionQueue& cq);
    void remove_cq(CompletionQueue& cq);

    void deliver_all();

private:
    struct CqEntry;

    Dispatcher& dispatcher_;
    std::mutex lock_;  // guards the rest; taken before a CQ's locks
    std::map<std::shared_ptr<link::Peer>, bool> peers_;  // true if every CQ is subscribed
    std::map<CompletionQueue*, std::unique_ptr<CqEntry>> cqs_;
};

}  // namespace pinbell::verbs
