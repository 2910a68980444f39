// A second process for a test to talk to.
//
//     harness::Peer peer([](harness::PeerSocket& parent) { parent.send(getpid()); });
//     CHECK_EQ(peer.receive<pid_t>(), peer.get_pid());
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <type_traits>

#include "harness/check.h"
#include "harness/child_process.h"

namespace harness {

// One end of the socket between a test and its peer. Calls block, and fail the test on EOF.
class PeerSocket {
public:
    PeerSocket(const PeerSocket&) = delete;
    PeerSocket& operator=(const PeerSocket&) = delete;

    template <class T>
    void send(const T& value, SourceLocation location = SourceLocation()) {
        static_assert(std::is_trivially_copyable_v<T>);
        send_bytes(&value, sizeof value, location);  // NOLINT(bugprone-sizeof-expression)
    }

    template <class T>
    T receive(SourceLocation location = SourceLocation()) {
        static_assert(std::is_trivially_copyable_v<T>);
        T value{};
        receive_bytes(&value, sizeof value, location);  // NOLINT(bugprone-sizeof-expression)
        return value;
    }

    template <class T>
    T exchange(const T& value, SourceLocation location = SourceLocation()) {
        send(value, location);
        return receive<T>(location);
    }

    void wait_at_barrier(SourceLocation location = SourceLocation()) { exchange('|', location); }

    void send_bytes(const void* bytes, std::size_t size,
                    SourceLocation location = SourceLocation()) const;
    void receive_bytes(void* bytes, std::size_t size,
                       SourceLocation location = SourceLocation()) const;

    void send_descriptor(int descriptor, SourceLocation location = SourceLocation()) const;
    [[nodiscard]] int receive_descriptor(SourceLocation location = SourceLocation()) const;

    // Returns whether a message or EOF is pending. Does not block.
    [[nodiscard]] bool has_pending_input() const;

    // Blocks until a message is pending. Returns false on EOF.
    [[nodiscard]] bool wait_for_message() const;

    // Discards messages until EOF. The parent causes EOF when it joins its peer.
    void wait_for_eof() const;

protected:
    PeerSocket() = default;
    ~PeerSocket();

    // Returns in both processes, each with its own end of the socket.
    ChildProcess fork_connected();
    void shut_down_sending() const;

private:
    void expect_isolated();

    int socket_ = -1;
};

class Peer : public PeerSocket {
public:
    // Forks; the child calls `body(PeerSocket&)` and exits without unwinding the parent's objects.
    template <class Body>
    explicit Peer(Body body, SourceLocation location = SourceLocation())
        : origin_(location), child_(fork_connected()) {
        if (!child_.is_current_process()) return;
        body(static_cast<PeerSocket&>(*this));
        exit_child();
    }

    // Joins the peer, unless it has been waited for.
    ~Peer();
    Peer(const Peer&) = delete;
    Peer& operator=(const Peer&) = delete;

    [[nodiscard]] pid_t get_pid() const { return child_.get_pid(); }
    // Whether it has been killed, joined or waited for.
    [[nodiscard]] bool has_ended() const { return has_ended_; }

    // Returns once all its threads are stopped.
    void stop() const;
    // For a peer that stops itself.
    void wait_for_stop() const;
    void resume() const;
    // Sends SIGKILL and reaps the peer.
    void kill();
    // Sends EOF, waits for the peer to exit and returns the status of waitpid().
    int wait_for_exit();
    // As wait_for_exit(), but fails the test unless the exit status is 0.
    void join();

private:
    [[noreturn]] static void exit_child();
    void expect_stop() const;

    SourceLocation origin_;
    ChildProcess child_;
    bool has_ended_ = false;
};

}  // namespace harness
