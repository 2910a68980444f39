// The library does not change the application's locks, signals, descriptors, limits or scheduling.
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "harness/child_process.h"
#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

constexpr const char* library_only_reason = "specific to libpinbell";
constexpr uid_t nobody = 65534;

void require_root() {
    if (geteuid() != 0 || harness::are_peers_isolated()) harness::skip_test("requires root");
}

void drop_root() {
    CHECK(setgroups(0, nullptr) == 0 && setgid(nobody) == 0 && setuid(nobody) == 0);
}

std::size_t get_resident_bytes() {
    std::size_t total_pages = 0;
    std::size_t resident_pages = 0;
    std::ifstream("/proc/self/statm") >> total_pages >> resident_pages;
    return resident_pages * getpagesize();
}

bool can_lock_all() {
    const bool is_locked = mlockall(MCL_CURRENT | MCL_FUTURE) == 0;
    void* probe = mmap(nullptr, 2048 * mib, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return is_locked && probe != MAP_FAILED && munmap(probe, 2048 * mib) == 0;
}

TEST(host_process, mlockall_before_open_keeps_sparse_files_sparse) {
    skip_unless_pinbell(library_only_reason);
    RemoteEndpoint remote;
    if (!can_lock_all()) harness::skip_test("requires an unlimited RLIMIT_MEMLOCK");
    const std::size_t before = get_resident_bytes();
    const Endpoint local;
    connect(local, remote);
    expect_traffic_succeeds(local, remote);
    CHECK_LT(get_resident_bytes() - before, 16 * mib);
}

TEST(host_process, mlockall_after_open_locks_only_application_memory) {
    skip_unless_pinbell(library_only_reason);
    auto [remote, local] = EndpointPair();
    expect_traffic_succeeds(local, remote);
    constexpr std::size_t untouched_bytes = 32 * mib;
    CHECK_OK(
        mmap(nullptr, untouched_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    const std::size_t before = get_resident_bytes();
    if (!can_lock_all()) harness::skip_test("requires an unlimited RLIMIT_MEMLOCK");
    CHECK_LE(untouched_bytes, get_resident_bytes() - before);
    CHECK_LT(get_resident_bytes() - before, untouched_bytes + 16 * mib);
    expect_traffic_succeeds(local, remote);
}

// A query through an open file description conflicts with the process's own locks too.
bool is_locked(int file) {
    struct flock query{.l_type = F_WRLCK};
    CHECK_OK(fcntl(file, F_OFD_GETLK, &query));
    return query.l_type != F_UNLCK;
}

TEST(host_process, record_locks_survive_registration_sharing_and_deregistration) {
    for (const bool is_sealed : {true, false}) {
        for (const bool locks_first : {true, false}) {
            const ScopedTrace trace("sealed %d, locked first %d", is_sealed, locks_first);
            auto [remote, local] = EndpointPair();
            const int file =
                is_sealed ? create_sealed_memfd(mib) : CHECK_OK(memfd_create("unsealed", 0));
            CHECK_OK(ftruncate(file, mib));
            const Span memory = make_span(
                CHECK_OK(mmap(nullptr, mib, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)), mib);
            memory.fill_poison();
            struct flock lock{.l_type = F_WRLCK};
            if (locks_first) CHECK_OK(fcntl(file, F_SETLK, &lock));
            const Span region = local.register_memory(memory);
            if (!locks_first) CHECK_OK(fcntl(file, F_SETLK, &lock));
            expect_access_allowed(remote, region.first(kib));
            local.destroy(region.mr);
            CHECK(is_locked(file));
        }
    }
}

TEST(host_process, logging_to_broken_pipe_raises_no_signal) {
    skip_unless_pinbell(library_only_reason);
    harness::Peer([](harness::PeerSocket&) {
        int ends[2];
        CHECK(pipe(ends) == 0 && dup2(ends[1], STDERR_FILENO) >= 0 && close(ends[0]) == 0);
        CHECK(std::signal(SIGPIPE, SIG_DFL) != SIG_ERR && setenv("PINBELL_LOG", "warn", 1) == 0);
        const Device device;
        CHECK_FAILS(ibv_create_cq(device.context, -1, nullptr, nullptr, 0), EINVAL);
    }).join();
}

TEST(host_process, fds_reused_by_application_are_not_touched) {
    skip_unless_pinbell(library_only_reason);
    constexpr int descriptor_count = 64;
    const int first = CHECK_OK(fcntl(STDIN_FILENO, F_DUPFD, 200));
    for (int number = 0; number < first; ++number) fcntl(STDIN_FILENO, F_DUPFD, 0);
    CHECK_OK(close(first));
    ibv_context* context = open_device();  // its descriptors now start at `first`

    const int file = CHECK_OK(fcntl(memfd_create("program", 0), F_DUPFD, first + descriptor_count));
    for (int index = 0; index < descriptor_count; ++index) CHECK_OK(dup2(file, first + index));
    {
        const Endpoint reopened;
        reopened.qp.connect(reopened.qp.address);
        reopened.qp.post_and_wait(
            make_rdma_write(reopened.memory.get_word(0), reopened.memory.get_word(1)));
    }
    CHECK_EQ(ibv_close_device(context), 0);
    CHECK_EQ(lseek(file, 0, SEEK_END), 0);
    for (int index = 0; index < descriptor_count; ++index) CHECK_OK(fcntl(first + index, F_GETFD));
}

TEST(host_process, progress_thread_inherits_no_affinity_or_real_time_policy) {
    skip_unless_pinbell(library_only_reason);
    cpu_set_t allowed;
    cpu_set_t one_cpu{};
    CHECK_OK(sched_getaffinity(0, sizeof allowed, &allowed));
    CPU_SET(sched_getcpu(), &one_cpu);
    CHECK_OK(sched_setaffinity(0, sizeof one_cpu, &one_cpu));
    const sched_param priority{.sched_priority = 1};
    if (sched_setscheduler(0, SCHED_FIFO, &priority) != 0) CHECK_EQ(errno, EPERM);
    const Device device;
    int checked_count = 0;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
        std::string name;
        std::ifstream(task.path() / "comm") >> name;
        if (name != "pinbell-async") continue;
        const pid_t thread = std::stoi(task.path().filename());
        cpu_set_t cpus;
        CHECK_OK(sched_getaffinity(thread, sizeof cpus, &cpus));
        CHECK_LE(CPU_COUNT(&allowed), CPU_COUNT(&cpus));
        CHECK_EQ(sched_getscheduler(thread), SCHED_OTHER);
        ++checked_count;
    }
    CHECK_EQ(checked_count, 1);
}

TEST(host_process, daemons_connect_after_chroot_and_setuid) {
    skip_on_soft_roce("the kernel rejects Soft-RoCE's posts after a change of credentials");
    require_root();
    const auto enter_chroot = [](Endpoint&) {
        CHECK(chroot("/dev") == 0 && chdir("/") == 0);
        drop_root();
    };
    RemoteEndpoint first;
    RemoteEndpoint second;
    first.run_task(enter_chroot);
    second.run_task(enter_chroot);
    first.connect(second.qp.address);
    second.connect(first.qp.address);
    const Span target = second.allocate(4 * kib);
    first.fill_pattern(first.memory, 1);
    first.post_and_wait(make_rdma_write(first.memory.first(target.size), target));
    second.expect_pattern(target, 1);
}

TEST(host_process, daemon_that_dropped_root_rejects_root_peer) {
    skip_unless_pinbell(library_only_reason);
    require_root();
    RemoteEndpoint remote;
    remote.run_task([](Endpoint&) { drop_root(); });
    const Endpoint local;
    connect(local, remote);
    local.qp.post_and_wait(make_rdma_write(local.memory, remote.memory), IBV_WC_RETRY_EXC_ERR);
    remote.expect_poison(remote.memory);
}

TEST(host_process, pinned_pages_leave_memlock_limit_for_other_devices) {
    skip_unless_pinbell(library_only_reason);
    require_root();
    ibv_device** devices = CHECK_OK(ibv_get_device_list(nullptr));
    if (devices[1] == nullptr) harness::skip_test("requires a second device");
    ibv_pd* adapter = CHECK_OK(ibv_alloc_pd(CHECK_OK(ibv_open_device(devices[1]))));
    CHECK_OK(setenv("PINBELL_MODULE", "require", 1));
    Device device;
    const rlimit limit{8 * mib, 8 * mib};
    CHECK_OK(setrlimit(RLIMIT_MEMLOCK, &limit));
    drop_root();
    const Span region = device.allocate(6 * mib);
    CHECK_OK(ibv_reg_mr(adapter, region.bytes, region.size, IBV_ACCESS_LOCAL_WRITE));
}

}  // namespace
}  // namespace sanity
