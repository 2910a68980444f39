#include "launch/member.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <wordexp.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <thread>

#include "host/exec.hpp"
#include "launch/supervisor.hpp"
#include "os/error.hpp"

namespace pinbell::launch {
namespace {

using os::check_syscall;

/// The new session ensures that only the launcher receives the terminal's signals.
pid_t spawn_in_new_session(std::vector<std::string> command, const os::UniqueFd& input) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t empty_set;
    sigemptyset(&empty_set);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input.get(), STDIN_FILENO);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &empty_set);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
    pid_t pid = 0;
    const int error = posix_spawnp(&pid, command.front().c_str(), &actions, &attributes,
                                   host::make_argv(command).data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    if (error != 0)
        throw std::system_error(error, std::generic_category(),
                                "cannot run " + os::quote(command.front()));
    return pid;
}

/// Cached, because /proc/self/exe changes if an upgrade replaces the executable.
const std::string& get_launcher_path() {
    static const std::string path = host::get_executable_path();
    return path;
}

}  // namespace

std::vector<std::string> expand_prefix(const JobOptions& options, uint32_t rank) {
    const tensor::Resources& resources = options.get_resources(rank);
    const std::array<std::pair<std::string_view, std::string>, 4> fields{{
        {"{rank}", std::to_string(rank)},
        {"{role}", rank == 0 ? "coordinator" : "worker"},
        {"{cores}", std::to_string(std::max(resources.cores, 1U))},
        {"{memory_mib}", std::to_string((resources.memory_bytes + (1 << 20) - 1) >> 20)},
    }};
    std::string text = options.prefix;
    for (const auto& [field, value] : fields) {
        for (size_t position = 0; (position = text.find(field, position)) != text.npos;)
            text.replace(position, field.size(), value);
    }
    wordexp_t expansion;
    if (wordexp(text.c_str(), &expansion, WRDE_NOCMD) != 0) {
        os::throw_formatted(
            "the prefix {} is not a simple command; quote shell metacharacters, and use only "
            "the fields {{rank}}, {{role}}, {{cores}} and {{memory_mib}}",
            os::quote(options.prefix));
    }
    std::vector<std::string> arguments(expansion.we_wordv, expansion.we_wordv + expansion.we_wordc);
    wordfree(&expansion);
    return arguments;
}

Member::Member(const JobOptions& options, uint32_t rank, std::vector<std::string> environment) {
    std::vector<std::string> command = expand_prefix(options, rank);
    const uint64_t first_core =
        rank == 0 ? 0 : options.coordinator.cores + uint64_t{rank - 1} * options.worker.cores;
    const bool has_prefix = !command.empty();
    const std::string directory = has_prefix ? std::filesystem::current_path() : "";
    const std::string spec =
        MemberSpec{options.get_resources(rank), first_core,     has_prefix, directory,
                   std::move(environment),      options.program}
            .serialize();
    auto [input, write_end] = os::create_pipe();
    control_pipe_ = std::move(write_end);
    // The pipe holds the spec and the kill byte, so a prefix that never reads cannot block a write.
    check_syscall(fcntl(control_pipe_.get(), F_SETPIPE_SZ, static_cast<int>(spec.size() + 1)),
                  "pass on arguments of more than 1 MiB");
    check_syscall(write(control_pipe_.get(), spec.data(), spec.size()), "write the member spec");
    command.insert(command.end(), {get_launcher_path(), supervisor_option});
    pid_ = spawn_in_new_session(std::move(command), input);
}

void Member::kill() {
    killed_at_ = Clock::now();
    if (write(control_pipe_.get(), "k", 1) != 1) ::kill(pid_, SIGKILL);
}

std::optional<int> Member::wait_for_exit() const {
    for (const auto deadline = Clock::now() + grace_period; Clock::now() < deadline;) {
        siginfo_t info{};
        waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT);
        if (info.si_code == CLD_EXITED) return info.si_status;
        if (info.si_pid != 0) break;
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return std::nullopt;
}

void Member::kill_prefix_if_overdue() const {
    if (killed_at_ && Clock::now() - *killed_at_ > grace_period) ::kill(pid_, SIGKILL);
}

}  // namespace pinbell::launch
