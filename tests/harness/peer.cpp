#include "harness/peer.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>

#include "harness/container.h"
#include "harness/fd_passing.h"

namespace harness {

PeerSocket::~PeerSocket() {
    close(socket_);
}

ChildProcess PeerSocket::fork_connected() {
    int sockets[2];
    CHECK_OK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets));
    const ChildProcess child = ChildProcess::fork();
    socket_ = sockets[child.is_current_process() ? 0 : 1];
    close(sockets[child.is_current_process() ? 1 : 0]);
    if (are_peers_isolated()) expect_isolated();
    return child;
}

void PeerSocket::expect_isolated() {
    const NamespaceIds local_ids = get_namespace_ids();
    const NamespaceIds remote_ids = exchange(local_ids);
    for (std::size_t i = 0; i < local_ids.size(); ++i) CHECK_NE(local_ids[i], remote_ids[i]);
}

// Uses shutdown(), not close(), because peers forked later inherit this descriptor.
void PeerSocket::shut_down_sending() const {
    shutdown(socket_, SHUT_WR);
}

void PeerSocket::send_bytes(const void* bytes, std::size_t size, SourceLocation location) const {
    if (TEMP_FAILURE_RETRY(::send(socket_, bytes, size, MSG_NOSIGNAL)) < 0) {
        fail_test(location, "cannot send to the other process: %s", std::strerror(errno));
    }
}

void PeerSocket::receive_bytes(void* bytes, std::size_t size, SourceLocation location) const {
    const ssize_t received = TEMP_FAILURE_RETRY(recv(socket_, bytes, size, MSG_TRUNC));
    if (received <= 0) fail_test(location, "expected a message from the other process, got EOF");
    if (static_cast<std::size_t>(received) != size) {
        fail_test(location, "the other process sent %zd bytes; expected %zu", received, size);
    }
}

void PeerSocket::send_descriptor(int descriptor, SourceLocation location) const {
    if (!send_with_fds(socket_, "", 1, {&descriptor, 1})) {
        fail_test(location, "cannot send a descriptor: %s", std::strerror(errno));
    }
}

int PeerSocket::receive_descriptor(SourceLocation location) const {
    char byte = 0;
    int descriptor = -1;
    receive_with_fds(socket_, &byte, 1, {&descriptor, 1});
    if (descriptor < 0) fail_test(location, "the other process sent no descriptor");
    return descriptor;
}

bool PeerSocket::has_pending_input() const {
    pollfd source{socket_, POLLIN, 0};
    return poll(&source, 1, 0) > 0;
}

bool PeerSocket::wait_for_message() const {
    char ignored = 0;
    return TEMP_FAILURE_RETRY(recv(socket_, &ignored, 1, MSG_PEEK)) > 0;
}

void PeerSocket::wait_for_eof() const {
    char ignored = 0;
    while (TEMP_FAILURE_RETRY(recv(socket_, &ignored, 1, 0)) > 0) {
    }
}

Peer::~Peer() {
    if (!has_ended_) join();
}

void Peer::stop() const {
    child_.send_signal(SIGSTOP);
    expect_stop();
}

void Peer::wait_for_stop() const {
    if (are_peers_isolated()) skip_test("pid 1 of a container cannot stop itself");
    expect_stop();
}

void Peer::expect_stop() const {
    if (!WIFSTOPPED(child_.wait_for_status(WUNTRACED)))
        fail_test(origin_, "the peer exited; expected it to stop");
}

void Peer::resume() const {
    child_.send_signal(SIGCONT);
}

void Peer::kill() {
    CHECK(!has_ended_);
    child_.send_signal(SIGKILL);
    wait_for_exit();
}

int Peer::wait_for_exit() {
    CHECK(!has_ended_);
    has_ended_ = true;
    shut_down_sending();
    return child_.wait_for_status(0);
}

void Peer::join() {
    const int status = wait_for_exit();
    if (WIFSIGNALED(status))
        fail_test(origin_, "the peer was terminated by a signal: %s", strsignal(WTERMSIG(status)));
    if (status != 0) fail_test(origin_, "the peer exited with status %d", WEXITSTATUS(status));
}

void Peer::exit_child() {
    std::exit(0);
}

}  // namespace harness
