// CUDA streams, on the stub driver that this program links.
#include <pthread.h>

#include <map>

#include "api/cuda_stub.h"
#include "api/stream_cases.h"

namespace api {
namespace {

std::map<pinbell_stream*, void*> cuda_streams;

pinbell_stream* create_stream() {
    void* cuda_stream = cuda_stub_create_stream();
    pinbell_stream* stream = nullptr;
    expect_ok(pinbell_create_cuda_stream(cuda_stream, &stream));
    cuda_streams[stream] = cuda_stream;
    return stream;
}

void launch_work(pinbell_stream* stream, std::function<void()> kernel) {
    cuda_stub_launch_kernel(cuda_streams.at(stream), std::move(kernel));
}

constexpr StreamBackend cuda{create_stream, launch_work};

void no_op(void*) {}

TEST(cuda_stream, post_starts_after_earlier_kernels_without_blocking) {
    expect_post_follows_earlier_work(cuda);
}

TEST(cuda_stream, streams_progress_independently) {
    expect_streams_are_independent(cuda);
}

TEST(cuda_stream, wait_blocks_later_kernels_until_completion) {
    expect_wait_blocks_later_work(cuda);
}

TEST(cuda_stream, wait_ends_on_timeout_peer_exit_or_cq_destruction) {
    expect_wait_ends_on_error(cuda);
}

TEST(cuda_stream, destroy_cancels_waits_and_frees_resources) {
    expect_destroy_cancels_wait(cuda);
    CHECK_EQ(cuda_stub_count_resources(), 0);
}

TEST(cuda_stream, callback_runs_between_kernels) {
    pinbell_stream* stream = create_stream();
    static std::atomic<int> value;
    launch_work(stream, [] { harness::sleep_ms(quiet_period_ms), value = 1; });
    expect_ok(pinbell_stream_call(
        stream, [](void*) { harness::sleep_ms(quiet_period_ms), value = value * 10; }, nullptr));
    launch_work(stream, [] { value += 2; });
    CHECK(harness::wait_until([] { return value == 12; }));
}

TEST(cuda_stream, callback_completes_while_driver_query_blocks) {
    pinbell_stream* stream = create_stream();
    Gate gate(cuda, stream);
    std::atomic<bool> released{false};
    cuda_stub_block_queries(true);
    expect_ok(pinbell_stream_call(stream, no_op, nullptr));
    launch_work(stream, [&] { released = true; });
    CHECK(harness::wait_until(cuda_stub_has_blocked_query));
    gate.open();
    CHECK(harness::wait_until([&] { return released.load(); }));
    cuda_stub_block_queries(false);
    expect_ok(pinbell_destroy_stream(stream));
    CHECK_EQ(cuda_stub_count_resources(), 0);
}

TEST(cuda_stream, post_fails_during_capture) {
    Pair pair;
    pinbell_stream* stream = create_stream();
    cuda_stub_set_capturing(cuda_streams.at(stream), true);
    for (int i = 0; i < 200; ++i)
        expect_error(pair.local.try_post_send(
                         pair.local.make_request(IBV_WR_RDMA_WRITE, 1).get_wr(), stream),
                     EINVAL, "captured");
    cuda_stub_set_capturing(cuda_streams.at(stream), false);
    pair.local.post_send(pair.local.make_request(IBV_WR_RDMA_WRITE, 2), stream);
    pair.local.expect_completion(2);
}

TEST(cuda_stream, call_fails_during_implicit_capture) {
    pinbell_stream* stream = create_stream();
    cuda_stub_set_implicit_capture(cuda_streams.at(stream));
    expect_error(pinbell_stream_call(stream, no_op, nullptr), EINVAL, "captured");
}

TEST(cuda_stream, create_and_destroy_do_not_invalidate_other_capture) {
    cuda_stub_set_capturing(cuda_stub_create_stream(), true);
    expect_ok(pinbell_destroy_stream(create_stream()));
    CHECK_EQ(cuda_stub_count_resources(), 0);
}

TEST(cuda_stream, wait_flushes_remote_writes_if_supported) {
    expect_ok(pinbell_stream_call(create_stream(), no_op, nullptr));
    CHECK_EQ(cuda_stub_count_flushes(), 0);
    cuda_stub_enable_remote_write_flush();
    expect_ok(pinbell_stream_call(create_stream(), no_op, nullptr));
    CHECK_EQ(cuda_stub_count_flushes(), 1);
}

TEST(cuda_stream, create_returns_enomem_if_driver_is_out_of_memory) {
    cuda_stub_inject_out_of_memory();
    pinbell_stream* stream = nullptr;
    expect_error(pinbell_create_cuda_stream(cuda_stub_create_stream(), &stream), ENOMEM,
                 "doorbell");
}

TEST(cuda_stream, synchronize_works_when_thread_creation_fails) {
    pinbell_stream* stream = create_stream();
    pthread_attr_t oversized_stack;
    CHECK_EQ(pthread_attr_init(&oversized_stack), 0);
    CHECK_EQ(pthread_attr_setstacksize(&oversized_stack, std::size_t{1} << 60), 0);
    CHECK_EQ(pthread_setattr_default_np(&oversized_stack), 0);
    Gate gate(cuda, stream);
    expect_ok(pinbell_stream_call(stream, no_op, nullptr));
    expect_error(pinbell_synchronize(stream, 5 * quiet_period_ms), ETIMEDOUT,
                 "still has pending tasks");
    gate.open();
    expect_ok(pinbell_synchronize(stream, default_timeout_ms));
}

TEST(cuda_stream, post_is_flushed_after_kernel_fault) {
    Pair pair;
    pinbell_stream* stream = create_stream();
    Gate gate(cuda, stream, cuda_stub_inject_illegal_address);
    pair.local.words[3] = 42;
    pair.local.post_send(pair.local.make_request(IBV_WR_RDMA_WRITE, 3), stream);
    gate.open();
    pair.local.expect_completion(3, IBV_WC_WR_FLUSH_ERR);
    CHECK_EQ(pair.read_remote_word(3), 0);
    expect_error(pinbell_synchronize(stream, default_timeout_ms), EIO,
                 "CUDA_ERROR_ILLEGAL_ADDRESS");
    expect_ok(pinbell_destroy_stream(stream));
}

TEST(cuda_stream, create_rejects_missing_context_and_per_thread_stream) {
    pinbell_stream* stream = nullptr;
    expect_error(pinbell_create_cuda_stream(nullptr, &stream), EINVAL,
                 "the context of cuda_stream");
    expect_error(pinbell_create_cuda_stream(reinterpret_cast<void*>(2), &stream), EINVAL,
                 "each thread");
    CHECK_EQ(cuda_stub_count_resources(), 0);
}

}  // namespace
}  // namespace api
