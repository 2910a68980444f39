// The copied path's process_vm_readv and process_vm_writev: denied calls, and pid reuse.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "verbs/fixture/endpoint.h"

namespace {

// Runs once, between the library's last check and the system call, where a process could be stopped
// indefinitely.
thread_local std::function<void()> before_next_copy;

ssize_t copy_after_hook(long syscall_number, pid_t pid, const iovec* local,
                        unsigned long local_count, const iovec* remote, unsigned long remote_count,
                        unsigned long flags) {
    if (before_next_copy) std::exchange(before_next_copy, nullptr)();
    return syscall(syscall_number, pid, local, local_count, remote, remote_count, flags);
}

}  // namespace

ssize_t process_vm_readv(pid_t pid, const iovec* local, unsigned long local_count,
                         const iovec* remote, unsigned long remote_count,
                         unsigned long flags) noexcept {
    return copy_after_hook(SYS_process_vm_readv, pid, local, local_count, remote, remote_count,
                           flags);
}

ssize_t process_vm_writev(pid_t pid, const iovec* local, unsigned long local_count,
                          const iovec* remote, unsigned long remote_count,
                          unsigned long flags) noexcept {
    return copy_after_hook(SYS_process_vm_writev, pid, local, local_count, remote, remote_count,
                           flags);
}

namespace sanity {
namespace {

void force_process_vm_path() {
    skip_unless_pinbell("other devices do not use process_vm_writev");
    CHECK_OK(setenv("PINBELL_PATHS", "copied", 1));
    CHECK_OK(setenv("PINBELL_MODULE", "off", 1));
}

void forbid_process_vm(int error) {
    sock_filter instructions[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | static_cast<unsigned>(error)),
    };
    const sock_fprog filter{std::size(instructions), instructions};
    CHECK_OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK_OK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter));
}

void expect_round_trip(const Endpoint& local, RemoteEndpoint& remote, std::size_t pattern) {
    local.memory.fill_pattern(pattern);
    local.qp.post_and_wait(make_rdma_write(local.memory, remote.memory));
    remote.expect_pattern(remote.memory, pattern);
    local.memory.fill_poison();
    local.qp.post_and_wait(make_rdma_read(local.memory, remote.memory));
    local.memory.expect_pattern(pattern);
}

// Runs `body` as the init process of a new pid namespace, so that it can choose the next pid.
void run_in_pid_namespace(const std::function<void()>& body) {
    harness::Peer([&](harness::PeerSocket&) {
        const std::string user = std::to_string(geteuid());
        if (unshare(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS) != 0)
            harness::skip_test("user namespaces are off");
        std::ofstream("/proc/self/uid_map") << user << ' ' << user << " 1";
        harness::Peer([&](harness::PeerSocket&) {
            if (mount("proc", "/proc", "proc", 0, nullptr) != 0)
                harness::skip_test("user namespaces may not mount");
            body();
        }).join();
        _exit(0);  // no thread can be created after unshare(), not even by a sanitizer
    }).join();
}

// The peer exits just before the copy, and its pid is reused by a process with memory at the same
// address. An exec has the same effect, but cannot be made to keep the address.
void check_pid_reuse(WorkRequest (*make_request)(Span, Span)) {
    force_process_vm_path();
    run_in_pid_namespace([&] {
        Endpoint local;
        const Span memory = local.map_memory(4 * kib, MemoryKind::ordinary);
        RemoteEndpoint remote;
        connect(local, remote);
        const Span remote_range =
            remote.run_task([=](Endpoint& endpoint) { return endpoint.register_memory(memory); });
        expect_round_trip(local, remote, 1);

        std::optional<harness::Peer> new_process;
        before_next_copy = [&] {
            const pid_t peer_pid = remote.process.get_pid();
            remote.process.kill();
            std::ofstream("/proc/sys/kernel/ns_last_pid") << peer_pid - 1;
            new_process.emplace([&](harness::PeerSocket& test) {
                test.wait_for_eof();
                memory.expect_poison();
                _exit(0);
            });
            CHECK_EQ(new_process->get_pid(), peer_pid);
        };
        local.qp.post(make_request(local.memory.first(remote_range.size), remote_range));
        const ibv_wc_status status = local.cq.wait_for_completion().status;
        if (!new_process) harness::skip_test("this system forbids process_vm_writev");
        new_process->join();
        CHECK_EQ(status, IBV_WC_RETRY_EXC_ERR);
        local.memory.expect_pattern(1);
    });
}

TEST(process_vm, denial_during_traffic_falls_back_to_assisted_path) {
    force_process_vm_path();
    for (const int error : {EPERM, ENOSYS}) {
        harness::Peer([=](harness::PeerSocket&) {
            auto [remote, local] = EndpointPair();
            expect_round_trip(local, remote, 1);
            forbid_process_vm(error);
            expect_round_trip(local, remote, 2);
        }).join();
    }
}

TEST(process_vm, undumpable_peer_falls_back_to_assisted_path) {
    force_process_vm_path();
    auto [remote, local] = EndpointPair();
    expect_round_trip(local, remote, 1);
    remote.run_task([](Endpoint&) { CHECK_OK(prctl(PR_SET_DUMPABLE, 0)); });
    expect_round_trip(local, remote, 2);
    remote.process.kill();
}

TEST(process_vm, write_does_not_reach_reused_pid) {
    check_pid_reuse(make_rdma_write);
}

TEST(process_vm, read_does_not_reach_reused_pid) {
    check_pid_reuse(make_rdma_read);
}

TEST(process_vm, copy_in_progress_blocks_deregistration_after_disconnect) {
    force_process_vm_path();
    auto [remote, local] = EndpointPair();
    expect_round_trip(local, remote, 1);
    int result = 0;
    before_next_copy = [&result, owner = &remote, writer = &local] {
        // Shuts down every socket except the test's own, which have lower numbers.
        for (int file = writer->context->async_fd; file < 100; ++file) shutdown(file, SHUT_RDWR);
        harness::sleep_ms(quiet_period_ms);
        result = owner->run_task(
            [](Endpoint& endpoint) { return endpoint.try_destroy(endpoint.memory.mr); });
    };
    local.qp.post(make_rdma_write(local.memory, remote.memory));
    if (before_next_copy) harness::skip_test("this system forbids process_vm_writev");
    CHECK_EQ(result, EBUSY);
}

TEST(process_vm, copy_fails_if_peer_execs_before_system_call) {
    force_process_vm_path();
    auto [remote, local] = EndpointPair();
    expect_round_trip(local, remote, 1);
    before_next_copy = [process = &remote] {
        process->start_task([](Endpoint&) { execl("/bin/sleep", "sleep", "60", nullptr); });
        CHECK(!process->process.wait_for_message());
    };
    local.qp.post(make_rdma_write(local.memory, remote.memory));
    if (before_next_copy) harness::skip_test("this system forbids process_vm_writev");
    local.cq.expect_completion(0, IBV_WC_RETRY_EXC_ERR);
    remote.process.kill();
}

}  // namespace
}  // namespace sanity
