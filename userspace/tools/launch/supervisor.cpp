#include "launch/supervisor.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <array>

#include "host/exec.hpp"
#include "launch/descendants.hpp"
#include "launch/member_spec.hpp"
#include "os/error.hpp"
#include "os/unique_fd.hpp"

namespace pinbell::launch {
namespace {

using os::check_syscall;

/// Selects `core_count` CPUs of the current affinity mask, from index `first_core`, wrapping
/// around.
void set_cpu_affinity(uint32_t core_count, uint64_t first_core) {
    cpu_set_t set;
    check_syscall(sched_getaffinity(0, sizeof set, &set), "get the CPU affinity");
    std::vector<int> allowed;
    for (int core = 0; core < CPU_SETSIZE; ++core) {
        if (CPU_ISSET(core, &set)) allowed.push_back(core);
    }
    if (core_count > allowed.size())
        os::throw_formatted(
            "{} cores were requested for a member, but its CPU affinity mask has only {}",
            core_count, allowed.size());
    CPU_ZERO(&set);
    for (uint32_t i = 0; i < core_count; ++i)
        CPU_SET(allowed[(first_core + i) % allowed.size()], &set);
    check_syscall(sched_setaffinity(0, sizeof set, &set), "set the CPU affinity");
}

[[noreturn]] void exec_member(MemberSpec& spec, pid_t supervisor_pid) try {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != supervisor_pid) _exit(1);
    setpgid(0, 0);
    const int null_device = open("/dev/null", O_RDONLY | O_CLOEXEC);
    check_syscall(null_device < 0 ? null_device : dup2(null_device, STDIN_FILENO),
                  "open /dev/null");
    // Without a prefix the working directory is inherited, and its path may not be resolvable.
    if (spec.has_prefix)
        check_syscall(chdir(spec.working_directory.c_str()),
                      "enter " + os::quote(spec.working_directory));
    for (std::string& variable : spec.environment) putenv(variable.data());

    if (spec.resources.cores != 0) set_cpu_affinity(spec.resources.cores, spec.first_core);
    const rlimit memory{spec.resources.memory_bytes, spec.resources.memory_bytes};
    if (memory.rlim_max != 0) check_syscall(setrlimit(RLIMIT_DATA, &memory), "set RLIMIT_DATA");
    sigset_t empty_set;
    sigemptyset(&empty_set);
    pthread_sigmask(SIG_SETMASK, &empty_set, nullptr);
    _exit(host::exec_program(std::move(spec.program)));
} catch (const std::exception& error) {
    std::fprintf(stderr, "pinbell: %s\n", error.what());
    _exit(host::cannot_run_exit_status);
}

/// Returns the exit status of `member` if it has exited. Also reaps reparented descendants.
std::optional<int> reap_member(pid_t member) {
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (ended == member)
            return WIFEXITED(status) ? WEXITSTATUS(status) : signal_status_base + WTERMSIG(status);
    }
    return std::nullopt;
}

int wait_for_member(pid_t member, const os::UniqueFd& signals) {
    std::array<pollfd, 2> poll_fds{{{signals.get(), POLLIN}, {STDIN_FILENO, POLLIN}}};
    bool is_terminating = false;
    const auto terminate = [&] {
        if (std::exchange(is_terminating, true)) return;
        kill(-member, SIGTERM);
        kill(-member, SIGCONT);
        alarm(grace_period.count());
    };
    for (;;) {
        poll(poll_fds.data(), poll_fds.size(), -1);
        if (char command = 0; poll_fds[1].revents != 0) {
            if (read(STDIN_FILENO, &command, 1) > 0)
                kill(member, SIGKILL);
            else
                terminate();
            poll_fds[1].fd = -1;
        }
        for (signalfd_siginfo signal_info;
             read(signals.get(), &signal_info, sizeof signal_info) > 0;) {
            if (signal_info.ssi_signo == SIGALRM) kill(member, SIGKILL);
            if (signal_info.ssi_signo != SIGCHLD) terminate();
        }
        // A member that was sent SIGTERM counts as killed, even if it exits with status 0.
        if (const auto status = reap_member(member))
            return is_terminating ? signal_status_base + SIGTERM : *status;
    }
}

}  // namespace

int supervise_member() {
    MemberSpec spec = MemberSpec::read(STDIN_FILENO);
    become_subreaper();
    sigset_t blocked = block_signals();
    sigaddset(&blocked, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
    const os::UniqueFd signals(
        check_syscall(signalfd(-1, &blocked, SFD_CLOEXEC | SFD_NONBLOCK), "create a signalfd"));
    const pid_t supervisor_pid = getpid();
    const pid_t member = check_syscall(fork(), "start a member");
    if (member == 0) exec_member(spec, supervisor_pid);
    setpgid(member, member);
    const int status = wait_for_member(member, signals);
    kill_children();
    return status == connection_lost_status && spec.has_prefix ? status - 1 : status;
}

}  // namespace pinbell::launch
