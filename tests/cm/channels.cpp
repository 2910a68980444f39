// Event channels: their descriptor, blocking, acknowledgements and migration.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/epoll.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "cm/fixture.h"

namespace cm {
namespace {

rdma_cm_id* start_resolving(const Channel& channel) {
    rdma_cm_id* id = channel.create_id();
    CHECK_OK(rdma_resolve_addr(id, nullptr, Address(host, 9).get_sockaddr(), timeout_ms));
    return id;
}

// A thread that blocks on the channel.
struct Waiter {
    explicit Waiter(const Channel& channel)
        : thread([this, channel] {
              rdma_cm_event* event = nullptr;
              error = rdma_get_cm_event(channel.handle, &event) == 0 ? 0 : errno;
          }) {}

    // A signal may arrive before the thread blocks, so this sends it repeatedly.
    bool is_interrupted(int flags, int wait_ms) {
        struct sigaction action{};
        action.sa_handler = [](int) {};
        action.sa_flags = flags;
        CHECK_OK(sigaction(SIGUSR1, &action, nullptr));
        const auto has_returned = [&] {
            pthread_kill(thread.native_handle(), SIGUSR1);
            harness::sleep_ms(1);
            return error != -1;
        };
        return harness::wait_until(has_returned, wait_ms);
    }

    std::atomic<int> error{-1};
    std::thread thread;
};

TEST(channel, returns_eagain_when_non_blocking) {
    const Channel channel;
    CHECK_OK(fcntl(channel.handle->fd, F_SETFL, O_NONBLOCK));
    rdma_cm_event* event = nullptr;
    CHECK_FAILS(rdma_get_cm_event(channel.handle, &event), EAGAIN);
    start_resolving(channel);
    channel.expect_event(RDMA_CM_EVENT_ADDR_RESOLVED);
    CHECK_FAILS(rdma_get_cm_event(channel.handle, &event), EAGAIN);
}

TEST(channel, wakes_edge_triggered_epoll_for_each_event) {
    Pair pair;
    const int set = CHECK_OK(epoll_create1(0));
    epoll_event edge{.events = EPOLLIN | EPOLLET};
    CHECK_OK(epoll_ctl(set, EPOLL_CTL_ADD, pair.passive.handle->fd, &edge));
    CHECK_OK(fcntl(pair.passive.handle->fd, F_SETFL, O_NONBLOCK));
    const auto expect_edge = [&] { CHECK_EQ(epoll_wait(set, &edge, 1, timeout_ms), 1); };
    pair.send_request();
    expect_edge();
    pair.passive.accept_request();
    CHECK_EQ(epoll_wait(set, &edge, 1, quiet_period_ms), 0);
    pair.active.expect_event(RDMA_CM_EVENT_ESTABLISHED);
    expect_edge();
    pair.passive.expect_event(RDMA_CM_EVENT_ESTABLISHED);
    CHECK_OK(rdma_disconnect(pair.client));
    expect_edge();
    pair.passive.expect_event(RDMA_CM_EVENT_DISCONNECTED);
}

TEST(channel, returns_eintr_after_signal) {
    Waiter waiter{Channel()};
    CHECK(waiter.is_interrupted(0, timeout_ms));
    waiter.thread.join();
    CHECK_EQ(waiter.error.load(), EINTR);
}

TEST(channel, wait_restarts_after_sa_restart_signal) {
    const Channel channel;
    Waiter waiter(channel);
    CHECK(!waiter.is_interrupted(SA_RESTART, 3 * quiet_period_ms));
    start_resolving(channel);
    waiter.thread.join();
    CHECK_EQ(waiter.error.load(), 0);
}

TEST(channel, stays_usable_after_waiter_is_cancelled) {
    const Channel channel;
    Waiter waiter(channel);
    harness::sleep_ms(quiet_period_ms);
    CHECK_EQ(pthread_cancel(waiter.thread.native_handle()), 0);
    waiter.thread.join();
    CHECK_EQ(waiter.error.load(), -1);
    start_resolving(channel);
    channel.expect_event(RDMA_CM_EVENT_ADDR_RESOLVED);
}

TEST(channel, drops_events_of_destroyed_id) {
    const Channel channel;
    rdma_cm_id* id = start_resolving(channel);
    CHECK(wait_until_readable(channel.handle->fd));
    CHECK_OK(rdma_destroy_id(id));
    channel.expect_no_event();
}

TEST(channel, destroy_id_blocks_until_event_is_acknowledged) {
    const Channel channel;
    rdma_cm_id* id = start_resolving(channel);
    rdma_cm_event* event = nullptr;
    CHECK_OK(rdma_get_cm_event(channel.handle, &event));
    std::atomic<bool> destroyed{false};
    std::thread destroy_thread([&] { destroyed = CHECK_OK(rdma_destroy_id(id)) == 0; });
    harness::sleep_ms(quiet_period_ms);
    CHECK(!destroyed);
    CHECK_OK(rdma_ack_cm_event(event));
    destroy_thread.join();
}

TEST(channel, supports_concurrent_connect_and_disconnect) {
    constexpr int rounds = 25;
    const Pair pair;
    const auto run_client = [&] {
        const Channel channel;
        for (int i = 0; i < rounds; ++i) {
            rdma_cm_id* id = channel.send_request(channel.create_id(),
                                                  Address(host, get_source_port(pair.listener)));
            channel.expect_event(RDMA_CM_EVENT_ESTABLISHED);
            channel.expect_event(RDMA_CM_EVENT_DISCONNECTED);
            rdma_destroy_ep(id);
        }
    };
    std::array clients{std::thread(run_client), std::thread(run_client), std::thread(run_client)};
    for (std::size_t served = 0; served < rounds * clients.size();) {
        const Event event = pair.passive.get_event();
        if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
            create_qp(event.id);
            CHECK_OK(rdma_accept(event.id, nullptr));
        } else {
            CHECK_EQ(event.event, RDMA_CM_EVENT_ESTABLISHED);
            rdma_destroy_ep(event.id);
            ++served;
        }
    }
    for (std::thread& client : clients) client.join();
}

TEST(channel, delivers_user_event) {
    skip_unless_pinbell("a real device needs a recent rdma-core and kernel");
    using Write = int (*)(rdma_cm_id*, int, int, std::uint64_t);
    const auto write =
        reinterpret_cast<Write>(dlvsym(RTLD_DEFAULT, "rdma_write_cm_event", "RDMACM_1.4"));
    CHECK(write);
    constexpr int user_event = 18;
    const Channel channel;
    rdma_cm_id* id = channel.create_id();
    CHECK_FAILS(write(id, RDMA_CM_EVENT_ESTABLISHED, 0, 0), EINVAL);
    CHECK_OK(write(id, user_event, 5, 42));
    const Event event = channel.get_event();
    std::uint64_t argument = 0;
    std::memcpy(&argument, &event.param, sizeof argument);
    CHECK(event.id == id && int{event.event} == user_event && event.status == 5 && argument == 42);
}

TEST(migrate, moves_pending_events) {
    const Channel from;
    const Channel to;
    rdma_cm_id* id = start_resolving(from);
    CHECK(wait_until_readable(from.handle->fd));
    CHECK_OK(rdma_migrate_id(id, to.handle));
    CHECK_EQ(id->channel, to.handle);
    from.expect_no_event();
    CHECK_EQ(to.expect_event(RDMA_CM_EVENT_ADDR_RESOLVED).id, id);
}

TEST(migrate, moves_listener_and_connection) {
    Pair pair;
    const Channel first = std::exchange(pair.passive, Channel());
    CHECK_OK(rdma_migrate_id(pair.listener, pair.passive.handle));
    pair.connect();
    CHECK_OK(rdma_migrate_id(pair.server, first.handle));
    CHECK_OK(rdma_disconnect(pair.client));
    CHECK_EQ(first.expect_event(RDMA_CM_EVENT_DISCONNECTED).id, pair.server);
    pair.passive.expect_no_event();
}

TEST(migrate, null_channel_makes_id_synchronous) {
    const Channel channel;
    rdma_cm_id* id = channel.create_id();
    CHECK_OK(rdma_migrate_id(id, nullptr));
    CHECK_FAILS(rdma_migrate_id(id, nullptr), EINVAL);
    CHECK_OK(rdma_resolve_addr(id, nullptr, Address(host, 9).get_sockaddr(), timeout_ms));
    CHECK_EQ(id->event->event, RDMA_CM_EVENT_ADDR_RESOLVED);
    CHECK_OK(rdma_migrate_id(id, channel.handle));
    CHECK_OK(rdma_resolve_route(id, timeout_ms));
    channel.expect_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

}  // namespace
}  // namespace cm
