#include "peer_process.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <format>
#include <vector>

#include "failure.hpp"
#include "os/error.hpp"
#include "os/packet.hpp"

namespace pinbell::validation {
namespace {

constexpr std::chrono::milliseconds check_interval(100);
constexpr std::chrono::seconds stall_timeout(60);
constexpr unsigned spins_with_own_cpu = 4096;

// The first byte of each packet.
enum class PacketKind : char { message, error_message };

// Returns false if the peer has closed its socket.
bool send_with_kind(const os::UniqueFd& socket, PacketKind kind, std::span<const std::byte> body) {
    std::vector packet{static_cast<std::byte>(kind)};
    packet.append_range(body);
    return os::send_packet(socket.get(), packet) == os::PacketStatus::done;
}

// Returns an empty string once the peer has closed its socket and all its packets have been read.
std::string receive_with_kind(const os::UniqueFd& socket, int flags) {
    std::array<char, 1024> buffer;
    for (;;) {
        const auto packet =
            os::receive_packet(socket.get(), std::as_writable_bytes(std::span(buffer)), flags);
        if (!packet.is_reset) return {buffer.data(), packet.length_bytes};
    }
}

bool has_kind(const std::string& packet, PacketKind kind) {
    return packet.starts_with(static_cast<char>(kind));
}

// Gives each process half of the allowed CPUs: the scheduler would often put two processes that
// wake each other on one. Returns false if there is only one.
bool bind_to_half_of_cpus(bool upper_half) {
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0) return true;
    const int count = CPU_COUNT(&cpus);
    if (count < 2) return false;
    for (int cpu = 0, rank = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (!CPU_ISSET(cpu, &cpus)) continue;
        if ((rank++ >= count / 2) != upper_half) CPU_CLR(cpu, &cpus);
    }
    sched_setaffinity(0, sizeof cpus, &cpus);
    return true;
}

void count_stall_check(unsigned& check_count) {
    if (++check_count * check_interval > stall_timeout) {
        throw Failure("no progress for {} s; is the peer process stopped?", stall_timeout.count());
    }
}

}  // namespace

PeerProcess PeerProcess::start(const std::function<void(PeerProcess&)>& work) {
    auto [parent_socket, child_socket] = os::create_packet_socket_pair();
    const pid_t parent = getpid();
    const pid_t child = os::check_syscall(fork(), "fork the peer process");
    const bool shares_cpu = !bind_to_half_of_cpus(child == 0);
    (child == 0 ? parent_socket : child_socket) = {};
    if (child != 0) return {std::move(parent_socket), child, shares_cpu};

    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(1);
    PeerProcess parent_process(std::move(child_socket), 0, shares_cpu);
    try {
        work(parent_process);
    } catch (const std::exception& error) {
        const std::string_view message = error.what();
        send_with_kind(parent_process.socket_, PacketKind::error_message,
                       std::as_bytes(std::span(message)));
        _exit(1);
    }
    _exit(0);
}

PeerProcess::PeerProcess(os::UniqueFd socket, pid_t child, bool shares_cpu)
    : socket_(std::move(socket)),
      child_(child),
      spins_before_yield_(shares_cpu ? 1 : spins_with_own_cpu) {}

PeerProcess::~PeerProcess() {
    if (child_ != 0) {
        kill(child_, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(child_, nullptr, 0));
    }
}

std::string PeerProcess::get_exit_reason() {
    return poll_socket(POLLHUP, 5 * check_interval) ? reap() : std::string();
}

void PeerProcess::join() {
    for (unsigned check_count = 0; !poll_socket(POLLHUP, check_interval);)
        count_stall_check(check_count);
    const std::string exit_reason = reap();
    if (!exit_reason.empty()) throw Failure("{}", exit_reason);
}

void PeerProcess::send_bytes(std::span<const std::byte> message) {
    if (!send_with_kind(socket_, PacketKind::message, message)) throw_peer_exited();
}

// The child has no timeout here, because its parent may be running a long one-sided trial.
void PeerProcess::receive_bytes(std::span<std::byte> message) {
    for (unsigned check_count = 0; child_ != 0 && !poll_socket(POLLIN, check_interval);) {
        count_stall_check(check_count);
    }
    if (!has_kind(receive_with_kind(socket_, MSG_PEEK), PacketKind::message)) throw_peer_exited();
    const std::string packet = receive_with_kind(socket_, 0);
    if (packet.size() != sizeof(PacketKind) + message.size())
        throw Failure("the peer's message has {} bytes; expected {}",
                      packet.size() - sizeof(PacketKind), message.size());
    std::memcpy(message.data(), packet.data() + sizeof(PacketKind), message.size());
}

void PeerProcess::check_peer_progress(StallTimer& timer) {
    const auto now = Clock::now();
    if (now - timer.last_check < check_interval) return;
    timer.last_check = now;
    if (poll_socket(POLLHUP, {})) throw_peer_exited();
    count_stall_check(timer.check_count);
}

bool PeerProcess::poll_socket(short events, std::chrono::milliseconds timeout) const {
    pollfd poll_fd = {.fd = socket_.get(), .events = events};
    return poll(&poll_fd, 1, static_cast<int>(timeout.count())) > 0;
}

// Reaps a peer that has closed its socket or is about to. Returns its error, or an empty string.
std::string PeerProcess::reap() {
    int status = 0;
    if (child_ != 0) TEMP_FAILURE_RETRY(waitpid(child_, &status, 0));
    child_ = 0;
    for (std::string packet; !(packet = receive_with_kind(socket_, MSG_DONTWAIT)).empty();) {
        if (has_kind(packet, PacketKind::error_message))
            return "in the peer process, " + packet.substr(1);
    }
    if (WIFSIGNALED(status)) {
        return std::format("the peer process died: {}", strsignal(WTERMSIG(status)));
    }
    if (status == 0) return {};
    return std::format("the peer process exited with status {}", WEXITSTATUS(status));
}

void PeerProcess::throw_peer_exited() {
    const std::string exit_reason = reap();
    throw Failure("{}", exit_reason.empty() ? "the peer process exited before the run was complete"
                                            : exit_reason);
}

}  // namespace pinbell::validation
