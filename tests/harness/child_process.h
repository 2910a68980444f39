// The process of a Peer: a plain child, or one in a container.
#pragma once

#include <sys/types.h>

namespace harness {

// Runs each peer forked after this call in one container, and its test in another.
void isolate_peers();
bool are_peers_isolated();

class ChildProcess {
public:
    // Returns in both processes.
    static ChildProcess fork();

    [[nodiscard]] bool is_current_process() const { return pid_ == 0; }
    // Skips the test if the child is in a container, where its pid is in another namespace.
    [[nodiscard]] pid_t get_pid() const;
    void send_signal(int signal_number) const;
    // Returns the status of waitpid().
    [[nodiscard]] int wait_for_status(int options) const;

private:
    struct Command;

    explicit ChildProcess(pid_t pid, int proxy_socket = -1)
        : pid_(pid), proxy_socket_(proxy_socket) {}

    static ChildProcess fork_sibling_containers();
    [[noreturn]] void run_proxy(int command_socket, pid_t test) const;
    [[nodiscard]] int execute_command(Command command) const;

    pid_t pid_;
    int proxy_socket_;  // to the proxy that calls kill() and waitpid(), or -1
};

}  // namespace harness
