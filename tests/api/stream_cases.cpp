#include "api/stream_cases.h"

namespace api {

Gate::Gate(const StreamBackend& backend, pinbell_stream* stream, std::function<void()> on_open) {
    backend.launch_work(stream, [this, on_open = std::move(on_open)] {
        CHECK(harness::wait_until([&] { return is_open.load(); }));
        on_open();
    });
}

void expect_post_follows_earlier_work(const StreamBackend& backend) {
    Pair pair;
    Side& local = pair.local;
    pinbell_stream* stream = backend.create_stream();
    Gate gate(backend, stream, [&] { local.words[3] = 42; });
    Request request = local.make_request(IBV_WR_RDMA_WRITE, 3);
    expect_ok(local.try_post_send(request.get_wr(), stream));
    request = {};  // the post copied the WR
    local.expect_no_completion();
    expect_error(pinbell_synchronize(stream, 0), ETIMEDOUT, "still has pending tasks");
    gate.open();
    local.expect_completion(3);
    CHECK_EQ(pair.read_remote_word(3), 42);
    expect_ok(pinbell_synchronize(stream, default_timeout_ms));
    expect_ok(pinbell_destroy_stream(stream));
}

void expect_streams_are_independent(const StreamBackend& backend) {
    Pair pair;
    Side& local = pair.local;
    pinbell_stream* streams[] = {backend.create_stream(), backend.create_stream()};
    Gate gates[] = {Gate(backend, streams[0]), Gate(backend, streams[1])};
    for (std::size_t i = 0; i < 4; ++i)
        local.post_send(local.make_request(IBV_WR_RDMA_WRITE, i), streams[i % 2]);
    local.post_and_wait(local.make_request(IBV_WR_RDMA_WRITE, 9));
    local.expect_no_completion();
    gates[1].open();
    local.expect_completion(1);
    local.expect_completion(3);
    local.expect_no_completion();
    gates[0].open();
    local.expect_completion(0);
    local.expect_completion(2);
}

void expect_wait_blocks_later_work(const StreamBackend& backend) {
    Pair pair;
    Side& local = pair.local;
    pinbell_stream* stream = backend.create_stream();
    for (std::uint64_t value = 1; value <= 3; ++value) {
        ibv_wc completion{};
        std::atomic<std::uint64_t> seen{0};
        local.post_receive(7, stream);
        expect_ok(pinbell_stream_wait(stream, local.cq, &completion, PINBELL_FOR_EVER));
        backend.launch_work(stream, [&] { seen = local.words[7] + completion.wr_id; });
        harness::sleep_ms(quiet_period_ms);
        CHECK_EQ(seen.load(), 0);
        pair.send_from_remote(100 * value);
        CHECK(harness::wait_until([&] { return seen == 100 * value + 7; }));
    }
    expect_ok(pinbell_destroy_stream(stream));
}

void expect_wait_ends_on_error(const StreamBackend& backend) {
    Pair pair;
    Side& local = pair.local;
    pinbell_stream* stream = backend.create_stream();
    const auto expect_release = [&](int timeout_ms, ibv_wc_status status, auto&& cause) {
        ibv_wc completion{};
        std::atomic<bool> released{false};
        expect_ok(pinbell_stream_wait(stream, local.cq, &completion, timeout_ms));
        backend.launch_work(stream, [&] { released = true; });
        cause();
        CHECK(harness::wait_until([&] { return released.load(); }));
        CHECK_EQ(completion.status, status);
        expect_error(pinbell_synchronize(stream, default_timeout_ms), EIO, "a wait ended with");
        expect_ok(pinbell_synchronize(stream, 0));
    };
    expect_release(1, IBV_WC_RESP_TIMEOUT_ERR, [] {});
    local.post_receive(0);
    expect_release(PINBELL_FOR_EVER, IBV_WC_WR_FLUSH_ERR, [&] { pair.process.kill(); });
    expect_release(PINBELL_FOR_EVER, IBV_WC_WR_FLUSH_ERR, [&] {
        harness::sleep_ms(quiet_period_ms);
        expect_ok(pinbell_destroy_qp(local.device, local.qp));
        expect_ok(pinbell_destroy_cq(local.cq));
    });
}

void expect_destroy_cancels_wait(const StreamBackend& backend) {
    Pair pair;
    Side& local = pair.local;
    pinbell_stream* stream = backend.create_stream();
    ibv_wc completions[2] = {};
    for (ibv_wc& completion : completions)
        expect_ok(pinbell_stream_wait(stream, local.cq, &completion, PINBELL_FOR_EVER));
    local.words[3] = 42;
    local.post_send(local.make_request(IBV_WR_RDMA_WRITE, 3), stream);
    harness::sleep_ms(quiet_period_ms);
    expect_ok(pinbell_destroy_stream(stream));
    for (const ibv_wc& completion : completions) CHECK_EQ(completion.status, IBV_WC_WR_FLUSH_ERR);
    // The waits were cancelled, so the post that follows them must be flushed.
    local.expect_completion(3, IBV_WC_WR_FLUSH_ERR);
    CHECK_EQ(pair.read_remote_word(3), 0);
    expect_error(pinbell_synchronize(stream, 0), ENOENT, "stream");
}

}  // namespace api
