// The descriptors, mappings, threads and signal handlers that the device adds to a process.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "verbs/fixture/resource_usage.h"
#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

TEST(resource_usage, close_device_leaks_no_fd_mapping_or_thread) {
    RemoteEndpoint remote;
    Thread([] {}).join();  // a sanitizer starts its own thread with the first one
    const ResourceUsage before;
    for (int round = 0; round < 3; ++round) {
        const Endpoint local({.has_channel = true});
        remote.set_state(IBV_QPS_RESET);
        connect(local, remote);
        expect_traffic_succeeds(local, remote);
    }
    expect_usage_at_most(before);
}

TEST(resource_usage, exited_rc_peers_leak_nothing) {
    RemoteEndpoint remotes[] = {RemoteEndpoint(), RemoteEndpoint(), RemoteEndpoint(),
                                RemoteEndpoint()};
    Endpoint local;
    ResourceUsage after_first;
    for (RemoteEndpoint& remote : remotes) {
        const Qp qp = local.create_qp(local.cq);
        remote.connect_new_qp(qp);
        qp.post_and_wait(make_rdma_write(local.memory, remote.memory));
        remote.process.kill();
        local.destroy(qp.raw);
        if (&remote == remotes) after_first = ResourceUsage();
    }
    expect_usage_at_most(after_first);
}

TEST(resource_usage, exited_ud_peers_leak_nothing) {
    RemoteEndpoint remotes[] = {RemoteEndpoint(ud_config), RemoteEndpoint(ud_config),
                                RemoteEndpoint(ud_config), RemoteEndpoint(ud_config)};
    Endpoint local(ud_config);
    local.qp.connect({});
    ResourceUsage after_first;
    for (RemoteEndpoint& remote : remotes) {
        remote.connect({});
        expect_delivery(local, remote);
        expect_delivery(remote, local);
        remote.process.kill();
        if (&remote == remotes) after_first = ResourceUsage();
    }
    expect_usage_at_most(after_first);
}

TEST(resource_usage, usage_does_not_grow_with_mr_or_qp_count) {
    skip_unless_pinbell("other devices map each queue");
    auto [remote, local] = EndpointPair();
    expect_traffic_succeeds(local, remote);
    ResourceUsage allowed;
    allowed.fd_count += 8;
    allowed.shared_mapping_count += 8;
    for (int i = 0; i < 100; ++i) {
        const Qp qp = local.create_qp(local.cq);
        remote.connect_new_qp(qp);
        const Span remote_buffer = remote.run_task([](Endpoint& endpoint) {
            return endpoint.register_memory(endpoint.memory.first(8 * kib));
        });
        qp.post_and_wait(
            make_rdma_write(local.register_memory(local.memory.first(8 * kib)), remote_buffer));
    }
    expect_usage_at_most(allowed);
}

TEST(resource_usage, every_fd_is_close_on_exec) {
    const auto inherited = [](int file) { return fcntl(file, F_GETFD) == 0; };
    const int before = count_directory_entries("/proc/self/fd", inherited);
    auto [remote, local] = EndpointPair({.has_channel = true});
    expect_traffic_succeeds(local, remote);
    CHECK_EQ(count_directory_entries("/proc/self/fd", inherited), before);
}

TEST(resource_usage, library_installs_no_handler_and_consumes_no_signal) {
    struct sigaction before[NSIG] = {};
    for (int signal = 1; signal < NSIG; ++signal) sigaction(signal, nullptr, &before[signal]);
    auto [remote, local] = EndpointPair();
    expect_traffic_succeeds(local, remote);
    for (int signal = 1; signal < NSIG; ++signal) {
        struct sigaction now{};
        sigaction(signal, nullptr, &now);
        CHECK_EQ(now.sa_handler, before[signal].sa_handler);
    }
    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, SIGUSR1);
    CHECK_EQ(pthread_sigmask(SIG_BLOCK, &fatal, nullptr), 0);
    CHECK_OK(kill(getpid(), SIGUSR1));
    CHECK_EQ(sigwaitinfo(&fatal, nullptr), SIGUSR1);
}

}  // namespace
}  // namespace sanity
