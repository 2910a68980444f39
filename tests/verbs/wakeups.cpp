// The sender of a message signals the receiver's completion channel itself.
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <vector>

#include "verbs/fixture/resource_usage.h"
#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

constexpr EndpointConfig channel_config{.has_channel = true};

// The first arming passes the channel to the sender, which reads it in the background.
void pass_channel(Endpoint& receiver, RemoteEndpoint& sender) {
    skip_unless_pinbell("counts pinbell's descriptors");
    const auto count_fds = [&] {
        return sender.run_task([](Endpoint&) { return ResourceUsage().fd_count; });
    };
    expect_delivery(sender, receiver);
    const int fd_count = count_fds();
    receiver.cq.arm();
    CHECK(wait_until([&] { return count_fds() > fd_count; }));
}

TEST(wakeups, channel_is_signaled_while_every_thread_of_receiver_is_stopped) {
    auto [receiver, sender] = EndpointPair(channel_config);
    skip_unless_pinbell("reads the channel's descriptor in another process");
    expect_delivery(sender, receiver);
    receiver.post_recv(receiver.memory);
    const int fd_count = ResourceUsage().fd_count;
    receiver.run_task([](Endpoint& endpoint) { endpoint.cq.arm(); });
    CHECK(wait_until([&] { return ResourceUsage().fd_count > fd_count; }));
    harness::sleep_ms(quiet_period_ms);
    const auto count_readable = [] {
        return count_directory_entries("/proc/self/fd",
                                       [](int fd) { return wait_until_readable(fd, 0); });
    };
    receiver.process.stop();
    const int readable_count = count_readable();
    sender.qp.post_and_wait(make_send(sender.memory.get_word()));
    CHECK_EQ(count_readable(), readable_count + 1);
    receiver.process.resume();
    receiver.run_task([](Endpoint& endpoint) {
        endpoint.cq.expect_event();
        endpoint.cq.expect_completion();
        endpoint.cq.expect_no_event();
    });
}

TEST(wakeups, messages_from_several_peers_raise_one_event) {
    RemoteEndpoint senders[3];
    Endpoint local(channel_config);
    std::vector<Qp> qps;
    for (RemoteEndpoint& sender : senders) {
        qps.push_back(local.create_qp(local.cq));
        sender.connect(qps.back().address);
        qps.back().connect(sender.qp.address);
    }
    for (int round = 0; round < 20; ++round) {
        for (const Qp& qp : qps) qp.post_recv(local.memory);
        local.cq.arm();
        for (RemoteEndpoint& sender : senders)
            sender.post_and_wait(make_send(sender.memory.get_word()));
        // The event may be read before or after the completions.
        if (round % 2 == 0) local.cq.expect_event();
        for (std::size_t i = 0; i < qps.size(); ++i) local.cq.expect_completion();
        if (round % 2 != 0) local.cq.expect_event();
        CHECK(!wait_until_readable(local.cq.raw->channel->fd, 0));
    }
}

TEST(wakeups, destroyed_channel_leaves_no_event_in_epoll_set) {
    auto [remote, local] = EndpointPair(channel_config);
    pass_channel(local, remote);
    ibv_comp_channel* channel = local.cq.raw->channel;
    const int poller = CHECK_OK(epoll_create1(EPOLL_CLOEXEC));
    epoll_event event{.events = EPOLLIN};
    CHECK_OK(epoll_ctl(poller, EPOLL_CTL_ADD, channel->fd, &event));
    local.qp.post_recv(local.memory);
    remote.post_and_wait(make_send(remote.memory.get_word()));
    CHECK_EQ(epoll_wait(poller, &event, 1, harness::default_timeout_ms), 1);
    remote.process.stop();  // so that it keeps its copy of the descriptor
    local.destroy(local.qp.raw);
    local.destroy(local.cq.raw);
    local.destroy(channel);
    CHECK_EQ(epoll_wait(poller, &event, 1, 0), 0);
    remote.process.resume();
    close(poller);
}

TEST(wakeups, sender_holds_few_channels_and_still_wakes_all) {
    skip_unless_pinbell("counts pinbell's descriptors");
    constexpr rlim_t fd_limit = 128;
    auto [remote, local] = EndpointPair();
    expect_delivery(remote, local);
    const ResourceUsage before = remote.run_task([](Endpoint&) {
        const rlimit limit{fd_limit, fd_limit};
        CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
        return ResourceUsage();
    });
    std::vector<const void*> qps;
    for (int i = 0; i < 24; ++i) {
        const Cq cq = local.create_cq(4, local.create_channel());
        const Qp qp = local.create_qp(cq);
        const Qp remote_qp = remote.connect_new_qp(qp);
        qp.post_recv(local.memory);
        cq.arm();
        remote.run_task([=](Endpoint& endpoint) {
            remote_qp.post_and_wait(make_send(endpoint.memory.get_word()));
        });
        cq.expect_event();
        qps.push_back(qp.raw);
    }
    const auto expect_extra_fds_at_most = [&](int count) {
        remote.run_task([=](Endpoint&) {
            CHECK(wait_until([&] { return ResourceUsage().fd_count <= before.fd_count + count; }));
        });
    };
    expect_extra_fds_at_most(fd_limit / 16);
    for (const void* qp : qps) local.destroy(qp);
    expect_extra_fds_at_most(0);
}

TEST(wakeups, cq_without_arm_word_raises_events) {
    skip_unless_pinbell("pinbell has 4,095 arm words");
    auto [remote, local] = EndpointPair(channel_config);
    Cq cq;
    for (int i = 0; i < 4096; ++i) cq = local.create_cq(1, local.cq.raw->channel);
    const Qp qp = local.create_qp(cq);
    const Qp remote_qp = remote.connect_new_qp(qp);
    for (int round = 0; round < 3; ++round) {
        qp.post_recv(local.memory);
        cq.arm();
        remote.run_task([=](Endpoint& endpoint) {
            remote_qp.post_and_wait(make_send(endpoint.memory.get_word()));
        });
        cq.expect_event();
        cq.expect_completion();
    }
}

}  // namespace
}  // namespace sanity
