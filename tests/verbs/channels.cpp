// Blocking on completion channels and on asynchronous events.
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <unistd.h>

#include <csignal>

#include "verbs/fixture/endpoint.h"

namespace sanity {
namespace {

constexpr EndpointConfig channel_config{.has_channel = true};

int get_cq_event(Cq cq) {
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    return ibv_get_cq_event(cq.raw->channel, &queue, &context);
}

int get_async_event(const Device& device) {
    ibv_async_event event{};
    return ibv_get_async_event(device.context, &event);
}

// Leaves one event in the channel.
void raise_event(const Endpoint& local, const RemoteEndpoint& remote) {
    local.cq.arm();
    local.qp.post_and_wait(make_rdma_write(local.memory.get_word(), remote.memory));
    CHECK(wait_until_readable(local.cq.raw->channel->fd));
}

TEST(channels, send_wakes_blocked_receiver) {
    auto [remote, local] = EndpointPair(channel_config);
    for (const std::size_t size : {0UL, 8UL, 64 * kib}) {
        local.qp.post_recv(local.memory);
        local.cq.arm();
        remote.start_task([=](Endpoint& endpoint) {
            harness::sleep_ms(quiet_period_ms);
            endpoint.qp.post_and_wait(make_send(endpoint.memory.first(size)));
        });
        ibv_cq* queue = nullptr;
        void* context = nullptr;
        CHECK_OK(ibv_get_cq_event(local.cq.raw->channel, &queue, &context));
        CHECK(queue == local.cq.raw && context == queue->cq_context);
        ibv_ack_cq_events(queue, 1);
        ibv_wc completion{};
        CHECK_EQ(ibv_poll_cq(queue, 1, &completion), 1);
        remote.finish_task();
    }
}

TEST(channels, every_opcode_raises_requester_cq_event) {
    auto [remote, local] = EndpointPair(channel_config);
    const Span local_buffer = local.memory;
    remote.post_recv(remote.memory);
    for (const WorkRequest& request :
         {make_send(local_buffer), make_rdma_write(local_buffer, remote.memory),
          make_rdma_read(local_buffer, remote.memory),
          make_fetch_add(local_buffer.get_word(), remote.memory, 1)}) {
        local.cq.arm();
        local.qp.post(request);
        local.cq.expect_event();
        local.cq.expect_completion();
    }
}

TEST(channels, cq_event_requires_arming_and_is_one_shot) {
    auto [remote, local] = EndpointPair(channel_config);
    for (const bool armed : {false, true, false, true}) {
        if (armed) local.cq.arm();
        if (armed) local.cq.arm();
        for (int i = 0; i < 2; ++i) {
            local.qp.post_recv(local.memory);
            remote.post_and_wait(make_send(remote.memory.get_word()));
            local.cq.expect_completion();
        }
        if (armed) local.cq.expect_event();
        local.cq.expect_no_event();
    }
}

TEST(channels, solicited_only_ignores_unsolicited_completions) {
    auto [remote, local] = EndpointPair(channel_config);
    const Span remote_buffer = remote.memory.get_word();
    for (WorkRequest request : {make_send(remote_buffer),
                                make_rdma_write(remote_buffer, local.memory).set_immediate(1)}) {
        local.qp.post_recv(local.memory, 1);
        local.qp.post_recv(local.memory, 2);
        local.cq.arm(true);
        local.qp.post_and_wait(make_rdma_write(local.memory.get_word(), remote_buffer));
        remote.post_and_wait(request);
        local.cq.expect_no_event();
        remote.post_and_wait(request.add_flag(IBV_SEND_SOLICITED));
        local.cq.expect_event();
        local.cq.expect_completion(1);
        local.cq.expect_completion(2);
    }
}

TEST(channels, solicited_only_raises_event_on_error) {
    skip_on_soft_roce("Soft-RoCE in Linux 6.12 does not count this flush as solicited");
    auto [remote, local] = EndpointPair(channel_config);
    local.qp.post_recv(local.memory);
    local.cq.arm(true);
    remote.run_task([local_buffer = local.memory](Endpoint& endpoint) {
        endpoint.qp.post_and_wait(make_rdma_write(endpoint.memory, local_buffer.with_key(0)),
                                  IBV_WC_REM_ACCESS_ERR);
    });
    local.cq.expect_event();
    local.cq.expect_completion(0, IBV_WC_WR_FLUSH_ERR);
}

TEST(channels, solicited_only_does_not_override_earlier_arming) {
    auto [remote, local] = EndpointPair(channel_config);
    local.qp.post_recv(local.memory);
    local.cq.arm(false);
    local.cq.arm(true);
    remote.post_and_wait(make_send(remote.memory.get_word()));
    local.cq.expect_event();
}

TEST(channels, two_cqs_share_one_channel) {
    auto [remote, local] = EndpointPair(channel_config);
    const Cq second = local.create_cq(4, local.cq.raw->channel);
    const Qp qp = local.create_qp(second);
    remote.connect_new_qp(qp);
    second.arm();
    qp.post_and_wait(make_rdma_write(local.memory.get_word(), remote.memory));
    CHECK(wait_until_readable(second.raw->channel->fd));
    raise_event(local, remote);
    second.expect_event();
    local.cq.expect_event();
    local.cq.expect_no_event();
}

TEST(channels, edge_triggered_epoll_reports_each_event) {
    auto [remote, local] = EndpointPair(channel_config);
    const int poller = CHECK_OK(epoll_create1(EPOLL_CLOEXEC));
    epoll_event event{.events = EPOLLIN | EPOLLET};
    CHECK_OK(epoll_ctl(poller, EPOLL_CTL_ADD, local.cq.raw->channel->fd, &event));
    for (int round = 0; round < 3; ++round) {
        local.qp.post_recv(local.memory);
        local.cq.arm();
        CHECK_EQ(epoll_wait(poller, &event, 1, 0), 0);
        remote.post_and_wait(make_send(remote.memory.get_word()));
        CHECK_EQ(epoll_wait(poller, &event, 1, harness::default_timeout_ms), 1);
        local.cq.expect_event();
        local.cq.expect_completion();
    }
    close(poller);
}

TEST(channels, nonblocking_fds_return_eagain) {
    auto [remote, local] = EndpointPair(channel_config);
    CHECK_OK(fcntl(local.cq.raw->channel->fd, F_SETFL, O_NONBLOCK));
    CHECK_OK(fcntl(local.context->async_fd, F_SETFL, O_NONBLOCK));
    CHECK_FAILS(get_async_event(local), EAGAIN);
    CHECK_FAILS(get_cq_event(local.cq), EAGAIN);
    raise_event(local, remote);
    local.cq.expect_event();
    CHECK_FAILS(get_cq_event(local.cq), EAGAIN);
}

TEST(channels, signal_interrupts_blocked_call) {
    auto [remote, local] = EndpointPair(channel_config);
    struct sigaction action{};
    action.sa_handler = [](int) {};
    CHECK_OK(sigaction(SIGALRM, &action, nullptr));
    itimerval timer{{0, 10'000}, {0, 10'000}};
    CHECK_OK(setitimer(ITIMER_REAL, &timer, nullptr));
    CHECK_FAILS(get_cq_event(local.cq), EINTR);
    CHECK_FAILS(get_async_event(local), EINTR);
    timer = {};
    CHECK_OK(setitimer(ITIMER_REAL, &timer, nullptr));
}

TEST(channels, blocked_thread_can_be_cancelled) {
    EndpointPair pair(channel_config);
    Thread cq_event_thread([&] { get_cq_event(pair.local.cq); });
    Thread async_event_thread([&] { get_async_event(pair.local); });
    harness::sleep_ms(quiet_period_ms);
    CHECK_EQ(pthread_cancel(cq_event_thread.get_id()), 0);
    CHECK_EQ(pthread_cancel(async_event_thread.get_id()), 0);
    CHECK(cq_event_thread.join() != nullptr && async_event_thread.join() != nullptr);
    raise_event(pair.local, pair.remote);
    pair.local.cq.expect_event();
}

// Arms, polls once more and sleeps, as event-driven programs do.
void sleep_until_completion(Cq cq) {
    ibv_wc completion{};
    for (cq.arm(); CHECK_OK(ibv_poll_cq(cq.raw, 1, &completion)) == 0; cq.arm()) cq.expect_event();
    CHECK_EQ(completion.status, IBV_WC_SUCCESS);
}

void run_ping_pong(Endpoint& side) {
    for (int round = 0; round < 500; ++round) {
        side.qp.post_recv(side.memory.get_word(1));
        side.qp.post(make_send(side.memory.get_word()));
        sleep_until_completion(side.cq);
        sleep_until_completion(side.cq);
    }
}

TEST(channels, no_wakeup_is_lost_in_event_driven_ping_pong) {
    auto [remote, local] = EndpointPair(channel_config);
    remote.start_task([](Endpoint& endpoint) { run_ping_pong(endpoint); });
    run_ping_pong(local);
    remote.finish_task();
}

TEST(channels, destroy_cq_returns_ebusy_before_waiting_for_acks) {
    auto [remote, local] = EndpointPair(channel_config);
    raise_event(local, remote);
    CHECK_OK(get_cq_event(local.cq));
    CHECK_EQ(local.try_destroy(local.cq.raw), EBUSY);
    ibv_ack_cq_events(local.cq.raw, 1);
}

// `acknowledge` runs in another thread, quiet_period_ms after the destroy call starts.
template <class Acknowledge>
void expect_destruction_to_wait(Device& device, const void* object, Acknowledge acknowledge) {
    bool acknowledging = false;
    const Thread ack_thread([&] {
        harness::sleep_ms(quiet_period_ms);
        __atomic_store_n(&acknowledging, true, __ATOMIC_SEQ_CST);
        acknowledge();
    });
    device.destroy(object);
    CHECK(__atomic_load_n(&acknowledging, __ATOMIC_SEQ_CST));
}

TEST(channels, destroy_cq_waits_for_event_acks) {
    auto [remote, local] = EndpointPair(channel_config);
    raise_event(local, remote);
    CHECK_OK(get_cq_event(local.cq));
    local.destroy(local.qp.raw);
    expect_destruction_to_wait(local, local.cq.raw,
                               [cq = local.cq] { ibv_ack_cq_events(cq.raw, 1); });
}

TEST(channels, destroy_qp_waits_for_event_acks) {
    auto [remote, local] = EndpointPair();
    local.qp.modify({{.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1},
                     IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY});
    ibv_async_event event{};
    CHECK_OK(ibv_get_async_event(local.context, &event));
    expect_destruction_to_wait(local, local.qp.raw, [&] { ibv_ack_async_event(&event); });
}

TEST(channels, excess_acks_do_not_hang_destroy_cq) {
    skip_unless_pinbell("libibverbs itself waits for the two counts to be equal");
    const Endpoint local(channel_config);
    ibv_ack_cq_events(local.cq.raw, 3);
}

TEST(channels, destroying_object_discards_its_unread_events) {
    auto [remote, local] = EndpointPair(channel_config);
    const int channel = local.cq.raw->channel->fd;
    raise_event(local, remote);
    local.qp.modify({{.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1},
                     IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY});
    CHECK(wait_until_readable(local.context->async_fd));
    local.destroy(local.qp.raw);
    local.destroy(local.cq.raw);
    CHECK(!wait_until_readable(channel, 0));
    CHECK(!wait_until_readable(local.context->async_fd, 0));
}

}  // namespace
}  // namespace sanity
