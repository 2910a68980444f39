// One-way latency of an 8-byte SEND for each interface and transport, and to a blocked receiver.
#include <sys/eventfd.h>

#include "bench/ping_pong.h"

namespace bench {
namespace {

constexpr int rounds = 41;

void compare_with_rc(const char* feature, EndpointConfig config,
                     WaitMode wait_mode = WaitMode::direct) {
    PinnedPair pinned;
    config.max_sge = 1;
    PingPong plain(pinned.endpoints, {.max_sge = 1});
    PingPong other(pinned.endpoints, config, wait_mode);
    for (int round = 0; round < rounds; ++round)
        print_sample(std::string("8 B send, ") + feature, "ns", other.measure_one_way_ns(),
                     "plain RC", plain.measure_one_way_ns());
}

void compare_blocking(const char* title, WaitMode wait_mode) {
    constexpr int round_trips = 500;
    const int ping_fd = CHECK_OK(eventfd(0, 0));
    const int pong_fd = CHECK_OK(eventfd(0, 0));
    const int ping_epoll_fd = create_epoll(ping_fd);
    const int pong_epoll_fd = create_epoll(pong_fd);
    const auto wait_for_event = [=](int event) {
        eventfd_t unused = 0;
        if (wait_mode == WaitMode::in_epoll)
            wait_in_epoll(event == ping_fd ? ping_epoll_fd : pong_epoll_fd);
        eventfd_read(event, &unused);
    };
    PinnedPair pinned;
    PingPong ping_pong(pinned.endpoints, {.has_channel = true, .max_sge = 1}, wait_mode);
    for (int round = 0; round < rounds; ++round) {
        pinned.endpoints.remote.start_task([=](Endpoint&) {
            for (int i = 0; i < round_trips; ++i)
                wait_for_event(ping_fd), eventfd_write(pong_fd, 1);
        });
        const double baseline_ns = measure_ns([&] {
            for (int i = 0; i < round_trips; ++i)
                eventfd_write(ping_fd, 1), wait_for_event(pong_fd);
        });
        pinned.endpoints.remote.finish_task();
        print_sample(title, "ns", ping_pong.measure_one_way_ns(round_trips), "eventfd",
                     baseline_ns / round_trips / 2);
    }
}

TEST(features, builders) {
    compare_with_rc("ibv_wr_*", {.uses_builders = true});
}

TEST(features, extended_polling) {
    compare_with_rc("ibv_cq_ex", {}, WaitMode::extended_poll);
}

TEST(features, unreliable) {
    compare_with_rc("UC", uc_config);
}

TEST(features, datagram) {
    compare_with_rc("UD", ud_config);
}

/// Returns the address of a group whose only member is `end`.
QpAddress join_group(const PingPongEnd& end) {
    QpAddress group = end.qp.address;
    group.gid = {.raw = {0xff, 0x12}};
    group.gid.global.interface_id = group.qp_number;
    group.lid = 0xc001;
    group.qp_number = 0xff'ffff;
    CHECK_EQ(ibv_attach_mcast(end.qp.raw, &group.gid, group.lid), 0);
    return group;
}

TEST(features, multicast) {
    PinnedPair pinned;
    auto& [remote, local] = pinned.endpoints;
    PingPong unicast(pinned.endpoints, ud_config);
    PingPong multicast(pinned.endpoints, ud_config);
    const QpAddress remote_group =
        remote.run_task([end = multicast.remote_end,
                         local_group = join_group(multicast.local_end)](Endpoint& endpoint) {
            end->destination = endpoint.create_destination(local_group, Addressing::both);
            return join_group(*end);
        });
    multicast.local_end.destination = local.create_destination(remote_group, Addressing::both);
    for (int round = 0; round < rounds; ++round)
        print_sample("8 B send, multicast", "ns", multicast.measure_one_way_ns(), "UD",
                     unicast.measure_one_way_ns());
    const auto leave_group = [](const PingPongEnd& end) {
        const QpAddress group = join_group(end);
        CHECK_EQ(ibv_detach_mcast(end.qp.raw, &group.gid, group.lid), 0);
    };
    leave_group(multicast.local_end);
    remote.run_task([=, end = multicast.remote_end](Endpoint&) { leave_group(*end); });
}

TEST(features, shared_queue) {
    compare_with_rc("shared receive queue", {.srq_depth = 256});
}

TEST(blocking, in_get_cq_event) {
    compare_blocking("8 B send to a sleeper in ibv_get_cq_event", WaitMode::direct);
}

TEST(blocking, in_epoll_wait) {
    compare_blocking("8 B send to a sleeper in epoll_wait", WaitMode::in_epoll);
}

}  // namespace
}  // namespace bench
