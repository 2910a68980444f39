// The launcher's message channels to its members. Its main loop blocks only on their CQ.
#pragma once

#include <map>
#include <mutex>

#include "launch/group_state.hpp"
#include "launch/job_options.hpp"
#include "rendezvous/acceptor.hpp"
#include "rendezvous/message_channel.hpp"

namespace pinbell::launch {

class MemberServer {
public:
    /// process_events() delivers received messages to `group_state`.
    MemberServer(const JobOptions& options, std::chrono::milliseconds heartbeat_interval,
                 GroupState& group_state);

    /// The URI includes the secret.
    const std::string& get_uri() const { return uri_; }
    /// Waits for completions until `deadline` or a wake(), and handles them.
    void process_events(Clock::time_point deadline);
    /// Handles all pending completions without blocking.
    void drain_completions();
    /// Interrupts process_events(). Thread-safe.
    void wake() const;

    void broadcast(const rendezvous::MessageHeader& header, std::string_view body);
    void disconnect_rank(uint32_t rank);

private:
    struct Connection {
        uint64_t id;
        std::unique_ptr<rendezvous::MessageChannel> channel;
        rendezvous::MemberHello hello;
    };

    void accept_member(uint64_t id);
    int poll_completions(int timeout_ms);
    void register_accepted_connections();
    void handle_completion(const ibv_wc& completion);

    const rendezvous::LauncherHello launcher_hello_;
    GroupState& group_state_;
    const Device device_;
    const CompletionQueue cq_;
    const QueuePair wakeup_qp_;                   // connected to itself
    std::map<uint64_t, Connection> connections_;  // by id
    uint64_t last_id_ = 0;                        // of the newest connection taken from accepted_
    std::vector<ibv_wc> deferred_completions_;    // for ids above last_id_
    std::mutex accepted_mutex_;                   // guards arrivals_
    std::vector<Connection> accepted_;
    const std::string secret_;
    rendezvous::Acceptor acceptor_;
    const std::string uri_;
};

}  // namespace pinbell::launch
