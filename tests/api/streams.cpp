// Immediate and host streams.
#include <memory>
#include <vector>

#include "api/stream_cases.h"

namespace api {
namespace {

pinbell_stream* create_stream() {
    pinbell_stream* stream = nullptr;
    expect_ok(pinbell_create_host_stream(&stream));
    return stream;
}

void launch_work(pinbell_stream* stream, std::function<void()> work) {
    using Work = std::function<void()>;
    const auto run = [](void* argument) {
        (*std::unique_ptr<Work>(static_cast<Work*>(argument)))();
    };
    expect_ok(pinbell_stream_call(stream, run, new Work(std::move(work))));
}

constexpr StreamBackend host{create_stream, launch_work};

TEST(host_stream, post_starts_after_earlier_work_without_blocking) {
    expect_post_follows_earlier_work(host);
}

TEST(host_stream, streams_progress_independently) {
    expect_streams_are_independent(host);
}

TEST(host_stream, wait_blocks_later_work_until_completion) {
    expect_wait_blocks_later_work(host);
}

TEST(host_stream, wait_ends_on_timeout_peer_exit_or_cq_destruction) {
    expect_wait_ends_on_error(host);
}

TEST(host_stream, destroy_cancels_waits) {
    expect_destroy_cancels_wait(host);
}

TEST(host_stream, destroy_runs_pending_callbacks_in_order) {
    pinbell_stream* stream = create_stream();
    std::vector<int> order;
    for (int i = 0; i < 1000; ++i) launch_work(stream, [&, i] { order.push_back(i); });
    expect_ok(pinbell_destroy_stream(stream));
    CHECK_EQ(order.size(), 1000);
    for (int i = 0; i < 1000; ++i) CHECK_EQ(order[i], i);
}

TEST(host_stream, small_and_large_posts_complete_in_order) {
    Pair pair;
    pinbell_stream* stream = create_stream();
    for (int round = 0; round < 10; ++round) {
        const std::uint32_t counts[] = {1, Side::word_count / 2, 1, 1};
        for (std::size_t i = 0; i < 4; ++i)
            pair.local.post_send(pair.local.make_request(IBV_WR_RDMA_WRITE, i, counts[i]), stream);
        for (std::size_t i = 0; i < 4; ++i) pair.local.expect_completion(i);
    }
}

TEST(host_stream, inline_data_is_copied_at_post) {
    Pair pair;
    pinbell_stream* stream = create_stream();
    Gate gate(host, stream);
    std::uint64_t value = 42;
    Request request = pair.local.make_request(IBV_WR_RDMA_WRITE, 0);
    request.sge = {reinterpret_cast<std::uintptr_t>(&value), sizeof value};
    request.wr.send_flags |= IBV_SEND_INLINE;
    pair.local.post_send(request, stream);
    *static_cast<volatile std::uint64_t*>(&value) = 0;
    gate.open();
    pair.local.expect_completion(0);
    CHECK_EQ(pair.read_remote_word(0), 42);
}

TEST(host_stream, buffers_one_queue_depth_while_blocked) {
    Pair pair;
    Side& local = pair.local;
    pinbell_stream* stream = create_stream();
    Gate gate(host, stream);
    for (std::size_t i = 128; i < 256; ++i)
        local.post_send(local.make_request(IBV_WR_RDMA_WRITE, i), stream);
    expect_error(local.try_post_send(local.make_request(IBV_WR_RDMA_WRITE, 0).get_wr(), stream),
                 EAGAIN, "full");
    for (std::size_t i = 0; i < 128; ++i) local.post_send(local.make_request(IBV_WR_RDMA_WRITE, i));
    gate.open();
    expect_ok(pinbell_synchronize(stream, default_timeout_ms));
    for (std::size_t i = 0; i < 256; ++i) local.expect_completion(i);
}

// On any device, a SEND keeps its send queue slot until the peer posts a receive.
TEST(host_stream, buffers_one_queue_depth_while_idle) {
    Pair pair;
    Side& local = pair.local;
    pinbell_stream* stream = create_stream();
    std::size_t posted_count = 0;
    while (local.try_post_send(local.make_request(IBV_WR_SEND, posted_count).get_wr()) == 0)
        ++posted_count;
    for (const std::size_t max_count = posted_count + 128; posted_count < max_count;
         ++posted_count) {
        local.post_send(local.make_request(IBV_WR_SEND, posted_count), stream);
        expect_ok(pinbell_synchronize(stream, default_timeout_ms));
    }
    expect_error(local.try_post_send(local.make_request(IBV_WR_SEND, 0).get_wr(), stream), EAGAIN,
                 "full");
    for (std::size_t id = 0; id < posted_count; ++id) {
        pair.run_remote([](Side& remote, std::uint64_t) {
            return remote.post_receive(0), remote.expect_completion(0).wr_id;
        });
        local.expect_completion(id);
    }
}

TEST(host_stream, drops_posts_of_destroyed_qp) {
    Pair pair;
    pinbell_stream* stream = create_stream();
    Gate gate(host, stream);
    pair.local.post_send(pair.local.make_request(IBV_WR_RDMA_WRITE, 0), stream);
    expect_ok(pinbell_destroy_qp(pair.local.device, pair.local.qp));
    gate.open();
    expect_ok(pinbell_synchronize(stream, default_timeout_ms));
    pair.local.expect_no_completion();
}

TEST(host_stream, outlives_its_device) {
    pinbell_stream* stream = create_stream();
    Gate gate(host, stream);
    ibv_wc completion{};
    {
        const Side side;
        side.post_receive(0, stream);
        expect_ok(pinbell_stream_wait(stream, side.cq, &completion, PINBELL_FOR_EVER));
    }
    gate.open();
    expect_error(pinbell_synchronize(stream, default_timeout_ms), EIO, "wait");
    CHECK_EQ(completion.status, IBV_WC_WR_FLUSH_ERR);
}

TEST(host_stream, synchronize_from_own_callback_returns_edeadlk) {
    pinbell_stream* stream = create_stream();
    launch_work(stream, [=] {
        expect_error(pinbell_synchronize(stream, PINBELL_FOR_EVER), EDEADLK, "its own stream");
        expect_error(pinbell_destroy_stream(stream), EDEADLK, "its own stream");
    });
    expect_ok(pinbell_synchronize(stream, default_timeout_ms));
}

TEST(immediate_stream, executes_work_synchronously) {
    Pair pair;
    bool has_run = false;
    launch_work(PINBELL_IMMEDIATE, [&] { has_run = true; });
    CHECK(has_run);
    ibv_wc completion{};
    pair.local.post_send(pair.local.make_request(IBV_WR_RDMA_WRITE, 3));
    expect_ok(
        pinbell_stream_wait(PINBELL_IMMEDIATE, pair.local.cq, &completion, default_timeout_ms));
    CHECK_EQ(completion.wr_id, 3);
    expect_ok(pinbell_synchronize(PINBELL_IMMEDIATE, 0));
    expect_error(pinbell_destroy_stream(PINBELL_IMMEDIATE), EINVAL, "PINBELL_IMMEDIATE");
}

}  // namespace
}  // namespace api
