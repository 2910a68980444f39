#include "harness/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>

namespace harness {
namespace {

static_assert(sizeof(TestResult) <= PIPE_BUF);

int report_fd = -1;

int exit_on_error(int result, const char* call) {
    if (result >= 0) return result;
    std::perror(call);
    std::exit(2);
}

TestResult make_failure(const char* prefix, int number, const char* unit) {
    TestResult result{TestStatus::failed};
    std::snprintf(result.text, sizeof result.text, "%s %d%s", prefix, number, unit);
    return result;
}

TestResult to_test_result(const siginfo_t& exit_info) {
    if (exit_info.si_code == CLD_EXITED) {
        return exit_info.si_status == 0
                   ? TestResult{}
                   : make_failure("exited with status", exit_info.si_status, "");
    }
    TestResult result = make_failure("terminated by signal", exit_info.si_status, "");
    result.append_line(strsignal(exit_info.si_status));
    return result;
}

// Otherwise a child's thread reuses the stack, and so the pthread_t, of one of the parent's
// threads, which ThreadSanitizer still considers alive.
void increase_default_stack_size() {
    pthread_attr_t attributes;
    std::size_t size = 0;
    pthread_getattr_default_np(&attributes);
    pthread_attr_getstacksize(&attributes, &size);
    pthread_attr_setstacksize(&attributes, size + (64 << 10));
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}

// The test's process group gets no terminal signals, so the supervisor receives them and kills it.
class Supervisor {
public:
    Supervisor() {
        sigset_t watched;
        sigemptyset(&watched);
        sigaddset(&watched, SIGCHLD);
        sigaddset(&watched, SIGINT);
        sigaddset(&watched, SIGTERM);
        sigaddset(&watched, SIGHUP);
        sigprocmask(SIG_BLOCK, &watched, &saved_mask_);
        signal_fd_ = exit_on_error(signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK), "signalfd");
        exit_on_error(pipe2(report_pipe_, O_CLOEXEC | O_NONBLOCK), "pipe2");
        prctl(PR_SET_CHILD_SUBREAPER, 1);
    }

    ~Supervisor() {
        close(signal_fd_);
        close(report_pipe_[0]);
        close(report_pipe_[1]);
        sigprocmask(SIG_SETMASK, &saved_mask_, nullptr);
        if (pending_signal_ != 0) raise(pending_signal_);
    }

    Supervisor(const Supervisor&) = delete;
    Supervisor& operator=(const Supervisor&) = delete;

    void start_test(void (*body)()) {
        std::fflush(nullptr);
        test_pid_ = exit_on_error(fork(), "fork");
        setpgid(test_pid_, test_pid_);  // on both sides, so that neither has to wait for the other
        if (test_pid_ != 0) return;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(signal_fd_);
        close(report_pipe_[0]);
        report_fd = report_pipe_[1];
        sigprocmask(SIG_SETMASK, &saved_mask_, nullptr);
        pthread_atfork(nullptr, nullptr, increase_default_stack_size);
        body();
        std::exit(0);
    }

    TestResult wait_for_result(int timeout_s) {
        const std::int64_t end_ms = get_monotonic_ms() + std::int64_t{timeout_s} * 1000;
        for (;;) {
            // WNOWAIT keeps the zombie, so that the process group id cannot be reused.
            siginfo_t exit_info{};
            waitid(P_PID, static_cast<id_t>(test_pid_), &exit_info, WEXITED | WNOHANG | WNOWAIT);
            if (TestResult report; read(report_pipe_[0], &report, sizeof report) > 0) return report;
            if (exit_info.si_pid != 0) return to_test_result(exit_info);
            if (pending_signal_ != 0)
                return make_failure("interrupted by signal", pending_signal_, "");
            const std::int64_t remaining_ms = end_ms - get_monotonic_ms();
            if (remaining_ms <= 0) return make_failure("timed out after", timeout_s, " s");
            wait_for_signal_or_report(static_cast<int>(remaining_ms));
        }
    }

    // A peer's crash is often the cause of the failure that the test reported.
    void kill_process_group(TestResult& result) const {
        kill(-test_pid_, SIGKILL);
        int status = 0;
        for (pid_t pid = 0; (pid = waitpid(-test_pid_, &status, 0)) > 0;) {
            if (pid == test_pid_ || result.status != TestStatus::failed) continue;
            if (!WIFSIGNALED(status) || WTERMSIG(status) == SIGKILL) continue;
            result.append_line(
                make_failure("a peer was terminated by signal", WTERMSIG(status), "").text);
        }
    }

private:
    void wait_for_signal_or_report(int timeout_ms) {
        pollfd sources[] = {{signal_fd_, POLLIN, 0}, {report_pipe_[0], POLLIN, 0}};
        poll(sources, 2, timeout_ms);
        for (signalfd_siginfo info{}; read(signal_fd_, &info, sizeof info) > 0;) {
            if (info.ssi_signo != SIGCHLD) pending_signal_ = static_cast<int>(info.ssi_signo);
        }
    }

    sigset_t saved_mask_{};
    int signal_fd_ = -1;
    int report_pipe_[2] = {-1, -1};
    pid_t test_pid_ = 0;
    int pending_signal_ = 0;
};

}  // namespace

void TestResult::append_line(const char* extra_line) {
    const std::size_t used = std::strlen(text);
    std::snprintf(text + used, sizeof text - used, "%s%s", used == 0 ? "" : "\n        ",
                  extra_line);
}

TestResult run_isolated(void (*body)(), int timeout_s) {
    Supervisor supervisor;
    supervisor.start_test(body);
    TestResult result = supervisor.wait_for_result(timeout_s);
    supervisor.kill_process_group(result);
    return result;
}

void end_test(const TestResult& result) {
    if (write(report_fd, &result, sizeof result) < 0) {
        std::fprintf(stderr, "%s\n", result.text);
    }
    _exit(1);
}

std::int64_t get_monotonic_ms() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return std::int64_t{now.tv_sec} * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace harness
