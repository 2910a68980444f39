#include "launch/descendants.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include "os/error.hpp"
#include "os/parse.hpp"

namespace pinbell::launch {
namespace {

bool has_child(idtype_t kind, pid_t pid) {
    siginfo_t unused;
    return waitid(kind, pid, &unused, WEXITED | WNOHANG | WNOWAIT) == 0;
}

}  // namespace

std::set<pid_t> list_children() {
    std::set<pid_t> found;
    if (!has_child(P_ALL, 0)) return found;
    for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
        const auto pid = os::parse_number<pid_t>(entry.path().filename().native());
        if (pid && has_child(P_PID, *pid)) found.insert(*pid);
    }
    return found;
}

void become_subreaper() {
    os::check_syscall(prctl(PR_SET_CHILD_SUBREAPER, 1), "set PR_SET_CHILD_SUBREAPER");
}

void kill_children(const std::set<pid_t>& excluded_pids) {
    for (;;) {
        std::set<pid_t> target_pids = list_children();
        // A child that has changed its uid cannot be killed, so it must not be waited for.
        std::erase_if(target_pids, [&](pid_t pid) {
            return excluded_pids.contains(pid) || kill(pid, SIGKILL) != 0;
        });
        if (target_pids.empty()) return;
        for (const pid_t pid : target_pids) waitpid(pid, nullptr, 0);
    }
}

sigset_t block_signals() {
    std::signal(SIGCHLD, SIG_DFL);
    sigset_t blocked;
    sigemptyset(&blocked);
    for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE}) {
        struct sigaction action = {};
        sigaction(number, nullptr, &action);
        if (action.sa_handler != SIG_IGN) sigaddset(&blocked, number);
    }
    pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
    sigdelset(&blocked, SIGPIPE);  // stays blocked, so write() fails with EPIPE
    return blocked;
}

}  // namespace pinbell::launch
