// A listener, and a thread that accepts one connection at a time.
#pragma once

#include <pinbell/pinbell.hpp>

#include <functional>
#include <thread>

namespace pinbell::rendezvous {

class Acceptor {
public:
    /// Throws std::invalid_argument for a wildcard `address`, which peers could not dial.
    Acceptor(const std::string& address, const std::string& secret);
    ~Acceptor();
    Acceptor(const Acceptor&) = delete;
    Acceptor& operator=(const Acceptor&) = delete;

    std::string get_address() const { return listener_.address(); }
    /// Calls `accept_next` in a loop on the accept thread, until destruction.
    void start_thread(std::function<void()> accept_next);
    /// Connects `qp` to the next peer; called by `accept_next`. Returns false on failure or
    /// shutdown.
    bool accept_peer(const QueuePair& qp, pinbell_meeting meeting) const;

private:
    const Listener listener_;
    std::jthread thread_;
};

}  // namespace pinbell::rendezvous
