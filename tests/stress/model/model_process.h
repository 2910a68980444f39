// Executes one process's part of a round on the device.
#pragma once

#include <array>
#include <atomic>

#include "stress/model/model.h"
#include "verbs/fixture/endpoint.h"

namespace sanity::model {

// Shared by all processes. Each handle and span in it is valid in only one of them.
struct SharedState {
    struct Process {
        Bytes expected;
        std::array<Span, lane_count> lanes;
        Span local_only;          // all its memory, without remote access
        std::uint32_t stale_key;  // of a deregistered region
        Span unmapped;            // a region whose pages were replaced; may be empty
    };

    struct Connection {
        Qp sender;
        Qp receiver;
        Srq srq;
        // The index of the next request to complete on each side.
        std::size_t next_sent;
        std::size_t next_received;
    };

    std::uint64_t round_number;
    Round round;
    std::array<Process, process_count> processes;
    std::array<Connection, connection_count> connections;
    std::atomic<std::size_t> finished_count;  // processes that have all their completions
};

class ModelProcess {
public:
    ModelProcess(SharedState& shared_state, std::size_t process, Endpoint& endpoint)
        : shared_state_(shared_state), process_(process), endpoint_(endpoint) {}

    void post_early_receives() const;
    // Posts the remaining requests, and checks every completion except those of unused receives.
    void run_round() const;
    // After run_round() in every process: flushes the unused receives, and checks memory.
    void verify_round() const;

private:
    void post_receives(std::size_t connection, std::size_t first, std::size_t end) const;
    void post_requests(std::size_t connection) const;
    [[nodiscard]] WorkRequest make_request(std::size_t connection, std::size_t index) const;
    void poll_completions(bool includes_unused_receives) const;
    void poll_completion() const;

    SharedState& shared_state_;
    std::size_t process_;
    Endpoint& endpoint_;
};

}  // namespace sanity::model
