#include "harness/child_process.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "harness/check.h"
#include "harness/container.h"

namespace harness {
namespace {

bool is_isolation_enabled = false;

bool has_one_thread() {
    struct stat task_directory{};
    CHECK_OK(stat("/proc/self/task", &task_directory));
    return task_directory.st_nlink == 3;
}

}  // namespace

struct ChildProcess::Command {
    enum { signal, wait } call;
    int argument;
};

void isolate_peers() {
    is_isolation_enabled = true;
}

bool are_peers_isolated() {
    return is_isolation_enabled;
}

ChildProcess ChildProcess::fork() {
    std::fflush(nullptr);
    if (!is_isolation_enabled) return ChildProcess(CHECK_OK(::fork()));
    // A test that has opened the device is multithreaded and cannot continue in a forked child, so
    // its peer's pid namespace is nested in its own.
    return has_one_thread() ? fork_sibling_containers() : ChildProcess(fork_into_container());
}

// A pid namespace sees its descendants. To hide both sides from each other, the test continues in a
// second container. This process stays outside and proxies kill() and waitpid().
ChildProcess ChildProcess::fork_sibling_containers() {
    const ChildProcess peer(fork_into_container());
    if (peer.is_current_process()) return peer;
    int sockets[2];
    CHECK_OK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets));
    if (const pid_t test = fork_into_container(); test != 0) peer.run_proxy(sockets[0], test);
    close(sockets[0]);
    return ChildProcess(peer.pid_, sockets[1]);
}

void ChildProcess::run_proxy(int command_socket, pid_t test) const {
    // Closes the inherited descriptors, which would keep each side from seeing the other's EOF.
    CHECK_OK(dup2(command_socket, STDIN_FILENO));
    closefrom(STDERR_FILENO + 1);
    for (Command command{}; read(STDIN_FILENO, &command, sizeof command) > 0;) {
        const int result = execute_command(command);
        send(STDIN_FILENO, &result, sizeof result, MSG_NOSIGNAL);
    }
    const int status = ChildProcess(test).wait_for_status(0);
    if (WIFSIGNALED(status)) raise(WTERMSIG(status));
    _exit(status != 0);
}

int ChildProcess::execute_command(Command command) const {
    int result = 0;
    if (proxy_socket_ >= 0) {
        CHECK_OK(TEMP_FAILURE_RETRY(send(proxy_socket_, &command, sizeof command, MSG_NOSIGNAL)));
        CHECK_EQ(TEMP_FAILURE_RETRY(read(proxy_socket_, &result, sizeof result)), sizeof result);
    } else if (command.call == Command::signal) {
        CHECK_OK(kill(pid_, command.argument));
    } else {
        CHECK_OK(TEMP_FAILURE_RETRY(waitpid(pid_, &result, command.argument)));
    }
    return result;
}

pid_t ChildProcess::get_pid() const {
    if (is_isolation_enabled)
        skip_test("requires the peer's pid, which is in another pid namespace");
    return pid_;
}

void ChildProcess::send_signal(int signal_number) const {
    static_cast<void>(execute_command({Command::signal, signal_number}));
}

int ChildProcess::wait_for_status(int options) const {
    return execute_command({Command::wait, options});
}

}  // namespace harness
