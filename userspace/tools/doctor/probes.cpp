#include "doctor/probes.hpp"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <format>
#include <functional>
#include <utility>

#include "command/preload_path.hpp"
#include "os/driver.hpp"
#include "os/mapping.hpp"
#include "os/settings.hpp"
#include "os/unique_fd.hpp"

namespace pinbell::doctor {
namespace {

constexpr unsigned probe_timeout_s = 30;

// A probe's child reports a failure by exiting with this value plus its os::ErrorCause.
constexpr int failure_status_base = 64;

[[noreturn]] void exit_with_failure(os::ErrorCause cause, const char* message) {
    std::fprintf(stderr, "%s\n", message);
    _exit(failure_status_base + std::to_underlying(cause));
}

// Runs `body` in a child process, which SIGALRM kills after probe_timeout_s.
pid_t fork_child(const std::function<void()>& body) {
    std::signal(SIGCHLD, SIG_DFL);  // an inherited SIG_IGN would discard the exit status
    const pid_t child = os::check_syscall(fork(), "start a process");
    if (child != 0) return child;
    alarm(probe_timeout_s);
    try {
        body();
    } catch (const os::Error& error) {
        exit_with_failure(error.get_cause(), error.what());
    } catch (const std::exception& error) {
        exit_with_failure(os::ErrorCause::unknown, error.what());
    }
    _exit(0);
}

int wait_for_child(pid_t child) {
    int status = 0;
    os::check_syscall(waitpid(child, &status, 0), "wait for a process");
    return status;
}

std::string read_first_line(const os::UniqueFd& pipe) {
    std::string text;
    std::array<char, 512> buffer;
    for (ssize_t size; (size = read(pipe.get(), buffer.data(), buffer.size())) > 0;)
        text.append(buffer.data(), size);
    return text.substr(0, text.find('\n'));
}

// The failure's message is the first line that the child wrote to stderr.
std::optional<ProbeFailure> run_in_child(const std::function<void()>& body) {
    os::Pipe pipe = os::create_pipe();
    const pid_t child = fork_child([&] {
        dup2(pipe.write_end.get(), STDERR_FILENO);
        body();
    });
    pipe.write_end = {};
    std::string message = read_first_line(pipe.read_end);
    const int status = wait_for_child(child);
    if (status == 0) return std::nullopt;
    if (WIFSIGNALED(status)) {
        return ProbeFailure{os::ErrorCause::unknown,
                            std::format("the probe process was terminated by the signal '{}'",
                                        strsignal(WTERMSIG(status)))};
    }
    const int cause = std::max(WEXITSTATUS(status) - failure_status_base, 0);
    return ProbeFailure{static_cast<os::ErrorCause>(cause), std::move(message)};
}

template <class Function>
Function* find_symbol(void* library, const char* name) {
    void* function = dlsym(library, name);
    if (!function) os::throw_error(os::ErrorCause::libpinbell_missing, ENOENT, "{}", dlerror());
    return reinterpret_cast<Function*>(function);
}

void open_device() {
    os::read_settings();  // validates PINBELL_LOG before it is overwritten
    setenv("PINBELL_LOG", "warn", 1);
    void* preload = dlopen(command::find_preload_path().c_str(), RTLD_NOW);
    if (!preload) os::throw_error(os::ErrorCause::libpinbell_missing, ENOENT, "{}", dlerror());
    // libpinbell has its own copy of os/, so our os::get_last_cause() does not see its errors.
    const auto get_last_cause =
        find_symbol<os::ErrorCause()>(preload, "pinbell_private_get_last_cause");
    ibv_device** devices = find_symbol<ibv_device**(int*)>(preload, "ibv_get_device_list")(nullptr);
    if (!devices || !devices[0]) os::throw_errno("list the devices");
    ibv_context* context =
        find_symbol<ibv_context*(ibv_device*)>(preload, "ibv_open_device")(devices[0]);
    if (!context) os::throw_errno("open pinbell0", get_last_cause());
    find_symbol<int(ibv_context*)>(preload, "ibv_close_device")(context);
}

}  // namespace

std::optional<ProbeFailure> probe_device_open() {
    auto failure = run_in_child(open_device);
    // The report has its own columns in place of the log line's prefixes.
    for (const std::string_view prefix : {"pinbell: ", "ibv_open_device: "}) {
        if (failure && failure->message.starts_with(prefix))
            failure->message.erase(0, prefix.size());
    }
    return failure;
}

std::optional<ProbeFailure> probe_pinning() try {
    const char byte = 0;
    const auto address = reinterpret_cast<uintptr_t>(&byte);
    os::DriverDomain().pin_region(address, 1, address % os::get_page_bytes(), true);
    return std::nullopt;
} catch (const os::Error& error) {
    return ProbeFailure{error.get_cause(), error.what()};
}

bool probe_process_vm() {
    char byte = 0;  // at the same address in both children
    const iovec segment{&byte, 1};
    const pid_t owner = fork_child([] { pause(); });
    const auto failure = run_in_child([&] {
        if (process_vm_writev(owner, &segment, 1, &segment, 1, 0) != 1 ||
            process_vm_readv(owner, &segment, 1, &segment, 1, 0) != 1)
            _exit(1);
    });
    kill(owner, SIGKILL);
    wait_for_child(owner);
    return !failure;
}

}  // namespace pinbell::doctor
