#pragma once

#include <sched.h>
#include <sys/types.h>

#include <chrono>
#include <functional>
#include <span>
#include <string>
#include <type_traits>

#include "os/unique_fd.hpp"

namespace pinbell::validation {

// The other process of the pair. Every wait throws a Failure if that process exits or stalls.
class PeerProcess {
public:
    // Forks a process that runs `work`, and that is killed when this object is destroyed or this
    // process exits.
    static PeerProcess start(const std::function<void(PeerProcess&)>& work);

    PeerProcess(const PeerProcess&) = delete;
    PeerProcess& operator=(const PeerProcess&) = delete;
    ~PeerProcess();

    template <class Message>
    void send(const Message& message) {
        static_assert(std::is_trivially_copyable_v<Message>);
        send_bytes(std::as_bytes(std::span(&message, 1)));
    }

    template <class Message>
    Message receive() {
        Message message{};
        receive_bytes(std::as_writable_bytes(std::span(&message, 1)));
        return message;
    }

    // Spins briefly, then yields the CPU between polls to the thread that must make `done` true.
    template <class Condition>
    void spin_until(const Condition& done) {
        for (unsigned spins = 0; spins < spins_before_yield_; ++spins) {
            if (done()) return;
        }
        for (StallTimer timer; !done(); sched_yield()) check_peer_progress(timer);
    }

    // Describes the peer's failure if it has exited or exits within 500 ms; otherwise empty.
    std::string get_exit_reason();

    // Waits for the peer to exit, and throws unless its status is 0.
    void join();

private:
    using Clock = std::chrono::steady_clock;

    // Counts checks rather than time, so that suspending the whole job is not a stall.
    struct StallTimer {
        Clock::time_point last_check = Clock::now();
        unsigned check_count = 0;
    };

    PeerProcess(os::UniqueFd socket, pid_t child, bool shares_cpu);

    void send_bytes(std::span<const std::byte> message);
    void receive_bytes(std::span<std::byte> message);
    void check_peer_progress(StallTimer& timer);
    bool poll_socket(short events, std::chrono::milliseconds timeout) const;
    std::string reap();
    [[noreturn]] void throw_peer_exited();

    os::UniqueFd socket_;
    pid_t child_;  // 0 in the child, and once it has been reaped
    unsigned spins_before_yield_;
};

}  // namespace pinbell::validation
