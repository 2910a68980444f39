// The launcher's handle on one member: the supervisor process, or the prefix command that runs it.
#pragma once

#include "launch/member_spec.hpp"
#include "os/unique_fd.hpp"

namespace pinbell::launch {

/// Substitutes the fields of `options.prefix` for `rank`, and splits the result as a shell would.
std::vector<std::string> expand_prefix(const JobOptions& options, uint32_t rank);

class Member {
public:
    Member(const JobOptions& options, uint32_t rank, std::vector<std::string> environment);

    pid_t get_pid() const { return pid_; }
    void terminate() { control_pipe_ = os::UniqueFd(); }
    void kill();
    /// Returns the exit status if the process exits within grace_period. Does not reap it.
    std::optional<int> wait_for_exit() const;
    bool was_killed() const { return killed_at_.has_value(); }
    /// A prefix command whose host is unreachable may never exit.
    void kill_prefix_if_overdue() const;

private:
    pid_t pid_ = 0;
    os::UniqueFd control_pipe_;
    std::optional<Clock::time_point> killed_at_;
};

}  // namespace pinbell::launch
