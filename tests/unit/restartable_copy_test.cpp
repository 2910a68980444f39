#include "os/restartable_copy.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "os/deadline.hpp"
#include "os/scope_exit.hpp"

namespace os = pinbell::os;

namespace {

struct SharedState {
    std::atomic<uint32_t> guard;
    std::atomic<uint32_t> rejected_guard;  // the last value for which the child's store failed
    std::atomic<uint64_t> word;
    os::CopyCheckpoint checkpoint;
};

/// Stores 1, 2, 3 and so on in `word`, each with itself as the progress, while the guard is even.
[[noreturn]] void count_forever(SharedState& shared) {
    for (uint64_t count = 1;;) {
        const uint32_t guard = shared.guard & ~1U;
        const os::RestartableCopy copy(&shared.guard, guard, shared.checkpoint);
        while (copy.commit_word(reinterpret_cast<std::byte*>(&shared.word),
                                reinterpret_cast<const std::byte*>(&count), sizeof count, count))
            ++count;
        shared.rejected_guard = guard + 1;
    }
}

TEST(RestartableCopy, StoppedProcessHasExactProgressAndStoresNothingAfterResuming) {
    if (!os::has_restartable_copy()) GTEST_SKIP() << "restartable sequences are not available";
    auto& shared = *static_cast<SharedState*>(mmap(
        nullptr, sizeof(SharedState), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    const pid_t child = fork();
    if (child == 0) count_forever(shared);
    const os::ScopeExit kill_child([&] { kill(child, SIGKILL), waitpid(child, nullptr, 0); });
    const auto wait_until = [](auto condition) {
        return os::wait_until(std::chrono::seconds(10), condition);
    };
    ASSERT_TRUE(os::can_inspect_threads(child));
    EXPECT_FALSE(os::read_stopped_progress(child, shared.checkpoint));
    for (int round = 0; round < 200; ++round) {
        ASSERT_TRUE(wait_until([&, start = shared.word.load()] { return shared.word != start; }));
        kill(child, SIGSTOP);
        waitpid(child, nullptr, WUNTRACED);
        const uint32_t guard = ++shared.guard;
        std::optional<uint64_t> progress;
        ASSERT_TRUE(wait_until([&] {
            progress = os::read_stopped_progress(child, shared.checkpoint);
            return progress.has_value();
        }));
        ASSERT_EQ(progress, shared.word.load());
        kill(child, SIGCONT);
        ASSERT_TRUE(wait_until([&] { return shared.rejected_guard == guard; }));
        ASSERT_EQ(progress, shared.word.load());
        ++shared.guard;
    }
}

}  // namespace
