#include "launch/job.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <format>

#include "launch/descendants.hpp"
#include "launch/group_state.hpp"
#include "launch/member.hpp"
#include "launch/member_server.hpp"
#include "os/error.hpp"

namespace pinbell::launch {
namespace {

using tensor::Role;

struct JobResult {
    int status;
    std::string reason;
};

void log_message(std::string_view text) {
    std::fputs(std::format("pinbell: {}\n", text).c_str(), stderr);
}

class Job {
public:
    Job(const JobOptions& options, const sigset_t& signals);
    ~Job();

    int run();

private:
    void start_member(uint32_t rank);
    void start_in_free_rank(Role role);
    void process_events();
    void kill_unresponsive_members();
    void release_rank(uint32_t rank, std::string_view reason);
    void reap_members();
    void handle_exit(uint32_t rank, int wait_status, bool was_unresponsive);
    std::optional<std::string> get_failure_reason(int status) const;
    void end_job_with_error(uint32_t rank, int status);
    void replace_member(uint32_t rank, const std::string& exit_reason);
    void restart_finished_members();
    void end_job(int status, std::string reason);
    void kill_orphans() const;

    const JobOptions& options_;
    const std::chrono::milliseconds heartbeat_interval_ =
        options_.heartbeat_timeout / GroupState::heartbeats_per_timeout;
    Clock::time_point next_heartbeat_ = Clock::now() + heartbeat_interval_;
    GroupState group_state_;
    MemberServer server_;
    tensor::Roster roster_;
    std::map<uint32_t, Member> running_;  // by rank
    std::set<uint32_t> finished_;
    // Children that are not part of the job, such as the tee of `> >(tee log)`.
    std::set<pid_t> inherited_pids_ = list_children();
    uint32_t attempt_count_ = 1;     // consecutive attempts without a checkpoint
    uint64_t checkpoint_count_ = 0;  // when the last coordinator failed
    std::optional<JobResult> result_;
    std::atomic<int> received_signal_{0};
    std::jthread signal_thread_;
};

Job::Job(const JobOptions& options, const sigset_t& signals)
    : options_(options),
      group_state_(options.member_count, std::bind_front(&MemberServer::broadcast, &server_)),
      server_(options, heartbeat_interval_, group_state_),
      roster_(
          options.member_count, options.max_failures,
          [this](Role role, const auto&) { start_in_free_rank(role); }, options.coordinator,
          options.worker),
      signal_thread_([this, signals](const std::stop_token& stop_token) {
          for (int number = 0; sigwait(&signals, &number) == 0 && !stop_token.stop_requested();) {
              if (number != SIGCHLD) received_signal_ = number;
              server_.wake();
          }
      }) {}

Job::~Job() {
    signal_thread_.request_stop();
    pthread_kill(signal_thread_.native_handle(), SIGCHLD);
    kill_children(inherited_pids_);
}

int Job::run() {
    try {
        roster_.request_missing();
        while (!result_ && !running_.empty()) process_events();
    } catch (const std::exception& error) {
        end_job(1, error.what());
    }
    if (!result_) return 0;
    const int status = result_->status;
    log_message("the job ends: " + result_->reason);
    for (auto& [rank, member] : running_) member.terminate();
    for (const auto deadline = Clock::now() + 2 * grace_period;
         !running_.empty() && Clock::now() < deadline;) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        reap_members();
    }
    return status;
}

void Job::process_events() {
    server_.process_events(next_heartbeat_);
    kill_unresponsive_members();
    for (const auto& [rank, member] : running_) member.kill_prefix_if_overdue();
    if (const int number = received_signal_)
        end_job(signal_status_base + number,
                std::format("the launcher got SIG{}", sigabbrev_np(number)));
    reap_members();
    if (!result_ && group_state_.is_forming()) restart_finished_members();
}

void Job::kill_unresponsive_members() {
    if (Clock::now() < next_heartbeat_) return;
    next_heartbeat_ = Clock::now() + heartbeat_interval_;
    for (const uint32_t rank : group_state_.count_missed_heartbeats()) running_.at(rank).kill();
}

void Job::release_rank(uint32_t rank, std::string_view reason) {
    server_.drain_completions();  // its final messages may report a checkpoint
    group_state_.release_rank(rank, reason);
    server_.disconnect_rank(rank);
}

void Job::start_in_free_rank(Role role) {
    uint32_t rank = 0;
    if (role == Role::worker) {
        for (rank = 1; roster_.is_member(std::to_string(rank));) ++rank;
    }
    start_member(rank);
    roster_.add(role, std::to_string(rank));
}

void Job::start_member(uint32_t rank) {
    running_.try_emplace(
        rank, options_, rank,
        std::vector{
            std::format("{}={}", rendezvous::launcher_variable, server_.get_uri()),
            std::format("{}={}", rendezvous::rank_variable, rank),
            std::format("{}={}", rendezvous::size_variable, options_.member_count),
            std::format("{}={}", rendezvous::restarts_variable, group_state_.reserve_rank(rank))});
}

void Job::reap_members() {
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        inherited_pids_.erase(pid);
        const auto found = std::ranges::find(
            running_, pid, [](const auto& entry) { return entry.second.get_pid(); });
        if (found == running_.end()) continue;
        const uint32_t rank = found->first;
        const bool was_unresponsive = found->second.was_killed();
        running_.erase(found);
        if (WIFSIGNALED(status)) kill_orphans();  // its supervisor was killed before it could do so
        if (!result_) handle_exit(rank, status, was_unresponsive);
    }
}

void Job::handle_exit(uint32_t rank, int wait_status, bool was_unresponsive) {
    const int status = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status)
                                              : signal_status_base + WTERMSIG(wait_status);
    if (was_unresponsive) return replace_member(rank, "has timed out");
    if (const auto exit_reason = get_failure_reason(status))
        return replace_member(rank, *exit_reason);
    if (status != 0) return end_job_with_error(rank, status);
    release_rank(rank, "has finished");
    finished_.insert(rank);
}

std::optional<std::string> Job::get_failure_reason(int status) const {
    const char* signal =
        status > signal_status_base ? sigabbrev_np(status - signal_status_base) : nullptr;
    if (signal) return std::format("was killed by SIG{}", signal);
    if (status == connection_lost_status && !options_.prefix.empty())
        return "was lost by its prefix";
    return std::nullopt;
}

/// Prefers the status of the member that left first: `rank` may only have failed with GroupChanged.
void Job::end_job_with_error(uint32_t rank, int status) {
    if (const auto first = group_state_.get_first_lost_rank(); first && running_.contains(*first)) {
        const int earlier = running_.at(*first).wait_for_exit().value_or(0);
        if (earlier != 0 && !get_failure_reason(earlier))
            std::tie(rank, status) = std::pair(*first, earlier);
    }
    end_job(status, std::format("rank {} has exited with status {}", rank, status));
}

void Job::replace_member(uint32_t rank, const std::string& exit_reason) {
    release_rank(rank, exit_reason);
    roster_.fail(std::to_string(rank));
    const std::string event = std::format("rank {} {}", rank, exit_reason);
    if (roster_.is_budget_exceeded())
        return end_job(1, std::format("{}, which is failure {} and exceeds --max-failures {}",
                                      event, roster_.failures(), options_.max_failures));
    if (!roster_.has_coordinator_failed()) {
        log_message(std::format("{}; replacing it (failure {} of {} allowed)", event,
                                roster_.failures(), options_.max_failures));
        return roster_.request_missing();
    }
    if (checkpoint_count_ != group_state_.get_checkpoint_count()) attempt_count_ = 1;
    checkpoint_count_ = group_state_.get_checkpoint_count();
    if (attempt_count_ == options_.max_attempts)
        return end_job(1, std::format("{}, after {} attempts in a row with no checkpoint", event,
                                      attempt_count_));
    log_message(std::format("{}; a new coordinator begins attempt {} of {}", event,
                            ++attempt_count_, options_.max_attempts));
    roster_.reset();
    roster_.request_missing();
}

/// A group forms only with all its ranks.
void Job::restart_finished_members() {
    for (const uint32_t rank : std::exchange(finished_, {})) {
        if (!group_state_.has_joined(rank) || !group_state_.is_recovering())
            return end_job(1, std::format("rank {} has finished, and others wait for it", rank));
        log_message(std::format(
            "rank {} had finished; restarting it so that the group can form again", rank));
        start_member(rank);
    }
}

void Job::end_job(int status, std::string reason) {
    if (!result_) result_ = {status, std::move(reason)};
}

void Job::kill_orphans() const {
    std::set<pid_t> excluded_pids = inherited_pids_;
    for (const auto& [rank, member] : running_) excluded_pids.insert(member.get_pid());
    kill_children(excluded_pids);
}

/// Each member needs several descriptors in the launcher, and in any member that serves the others.
void raise_descriptor_limit() {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

/// Otherwise the device's descriptors would get numbers 0 to 2, and receive log output.
void open_closed_streams() {
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        if (fcntl(stream, F_GETFD) < 0)
            os::check_syscall(open("/dev/null", O_RDWR), "open /dev/null");
    }
}

}  // namespace

int run_job(const JobOptions& options) {
    open_closed_streams();
    raise_descriptor_limit();
    become_subreaper();
    return Job(options, block_signals()).run();
}

}  // namespace pinbell::launch
