// Time from SIGKILL of a peer with 1 GiB resident until the error completion.
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "bench/samples.h"

namespace bench {
namespace {

constexpr int trial_count = 10;

void make_resident(size_t length) {
    void* memory =
        mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    madvise(memory, length, MADV_NOHUGEPAGE);  // small pages are slower to free at exit
    for (size_t offset = 0; offset < length; offset += 4 * kib)
        static_cast<char*>(memory)[offset] = 1;
}

double measure_detection_ms(size_t message_bytes, bool is_pinned) {
    if (is_pinned) pin_to_cpu(1);
    // A third process sends the signal, asynchronously to the writer.
    harness::Peer signal_sender([](harness::PeerSocket& parent) {
        const auto target_pid = parent.receive<pid_t>();
        usleep(20'000);
        const auto killed = Clock::now();
        kill(target_pid, SIGKILL);
        parent.send(killed);
        parent.wait_for_eof();
    });
    EndpointPair pair({.memory_bytes = mib});
    pair.remote.run_task([](Endpoint&) { make_resident(1024 * mib); });
    const WorkRequest write = make_rdma_write(pair.local.memory.first(message_bytes),
                                              pair.remote.memory.first(message_bytes));

    if (is_pinned) pin_to_cpu(0);
    signal_sender.send(pair.remote.process.get_pid());
    ibv_wc completion{};
    while (completion.status == IBV_WC_SUCCESS) {
        pair.local.qp.post(write);
        while (ibv_poll_cq(pair.local.cq.raw, 1, &completion) == 0) continue;
    }
    const auto detected = Clock::now();
    CHECK_EQ(completion.status, IBV_WC_RETRY_EXC_ERR);
    pair.remote.process.wait_for_exit();
    return std::chrono::duration<double, std::milli>(detected -
                                                     signal_sender.receive<Clock::time_point>())
        .count();
}

void measure_path(MemoryKind memory, const std::string& path) {
    setenv("PINBELL_PATHS", path.c_str(), 1);
    settings.memory = memory;
    for (const bool is_pinned : {false, true}) {
        const std::string title =
            "a peer's death, " + path + (is_pinned ? ", own CPU" : ", any CPU");
        for (int trial = 0; trial < 2 * trial_count; ++trial)
            print_sample(title, "ms", measure_detection_ms(trial % 2 == 0 ? 8 : mib, is_pinned));
    }
}

TEST(peer_exit, mapped) {
    measure_path(MemoryKind::memfd, "mapped");
}

TEST(peer_exit, copied) {
    measure_path(MemoryKind::ordinary, "copied");
}

TEST(peer_exit, assisted) {
    measure_path(MemoryKind::ordinary, "assisted");
}

}  // namespace
}  // namespace bench
