// Posting chains, and waiting for their completions.
#include <atomic>
#include <numeric>
#include <thread>
#include <vector>

#include "api/fixture.h"

namespace api {
namespace {

// A chain of signaled RDMA WRITEs of consecutive words.
struct Chain {
    Chain(const Side& side, std::size_t first, std::size_t count) {
        for (std::size_t i = first; i < first + count; ++i) {
            side.words[i] = i + 1;
            requests.push_back(side.make_request(IBV_WR_RDMA_WRITE, i));
        }
        for (std::size_t i = 1; i < count; ++i) get_wr(i - 1)->next = get_wr(i);
    }
    ibv_send_wr* get_wr(std::size_t index) { return requests[index].get_wr(); }

    std::vector<Request> requests;
};

TEST(posting, write_read_send_and_atomic_complete) {
    Pair pair;
    Side& local = pair.local;
    std::iota(local.words, local.words + Side::word_count, 1000);
    local.post_and_wait(local.make_request(IBV_WR_RDMA_WRITE, 1, Side::word_count - 1));
    CHECK(pair.read_remote_word(0) == 0 &&
          pair.read_remote_word(Side::word_count - 1) == 999 + Side::word_count);

    Request add = local.make_request(IBV_WR_ATOMIC_FETCH_AND_ADD, 1);
    add.wr.wr.atomic.compare_add = 5;
    local.post_and_wait(add);
    local.post_and_wait(local.make_request(IBV_WR_RDMA_READ, 1));
    CHECK_EQ(local.words[1], 1006);

    local.post_receive(7);
    pair.send_from_remote(42);
    CHECK_EQ(local.expect_completion(7).byte_len, 8);
    CHECK_EQ(local.words[7], 42);
}

TEST(posting, uc_supports_send_and_rejects_read) {
    Pair pair({.size = sizeof(pinbell_qp_options), .type = IBV_QPT_UC});
    pair.local.post_receive(7);
    pair.send_from_remote(42);
    pair.local.expect_completion(7);
    expect_error(pair.local.try_post_send(pair.local.make_request(IBV_WR_RDMA_READ, 0).get_wr()),
                 EINVAL, "opcode is 4; use 0 to 3");
}

TEST(posting, enforces_remote_access_flags) {
    Pair pair;
    pair.local.remote_region.rkey =
        pair.run_remote([](Side& remote, std::uint64_t) -> std::uint64_t {
            pinbell_region region{};
            expect_ok(
                pinbell_register(remote.device, remote.words, 64, IBV_ACCESS_REMOTE_READ, &region));
            return region.rkey;
        });
    pair.local.post_and_wait(pair.local.make_request(IBV_WR_RDMA_READ, 0));
    pair.local.post_and_wait(pair.local.make_request(IBV_WR_RDMA_WRITE, 0), IBV_WC_REM_ACCESS_ERR);
}

TEST(posting, accepts_at_most_16_sges) {
    Pair pair;
    Side& local = pair.local;
    ibv_sge list[17];
    for (std::size_t i = 0; i < 17; ++i) list[i] = local.make_sge(16 - i);
    local.words[1] = 77;
    ibv_send_wr request = local.make_request(IBV_WR_RDMA_WRITE, 0).wr;
    request.sg_list = list;
    for (const int count : {17, -1}) {
        request.num_sge = count;
        expect_error(local.try_post_send(&request), EINVAL, "use 0 to 16");
        ibv_recv_wr receive{.sg_list = list, .num_sge = count};
        ibv_recv_wr* bad = nullptr;
        expect_error(
            pinbell_post_receive(local.device, local.qp, &receive, PINBELL_IMMEDIATE, &bad), EINVAL,
            "num_sge");
        CHECK_EQ(bad, &receive);
    }
    request.num_sge = 16;
    expect_ok(local.try_post_send(&request));
    local.expect_completion(0);
    CHECK_EQ(pair.read_remote_word(15), 77);
}

TEST(posting, rejects_null_sg_list_with_nonzero_num_sge) {
    Pair pair;
    ibv_send_wr request = pair.local.make_request(IBV_WR_RDMA_WRITE, 0).wr;
    expect_error(pair.local.try_post_send(&request), EFAULT, "sg_list is null");
    request.num_sge = 0;
    expect_ok(pair.local.try_post_send(&request));
    pair.local.expect_completion(0);
}

TEST(posting, rejects_null_stream_chain_or_bad_request_pointer) {
    Pair pair;
    Side& local = pair.local;
    Request request = local.make_request(IBV_WR_RDMA_WRITE, 0);
    expect_error(local.try_post_send(request.get_wr(), nullptr), EFAULT, "stream is null");
    expect_error(local.try_post_send(nullptr), EFAULT, "requests is null");
    expect_error(
        pinbell_post_send(local.device, local.qp, request.get_wr(), PINBELL_IMMEDIATE, nullptr),
        EFAULT, "bad_request is null");
    local.expect_no_completion();
}

TEST(posting, rejects_send_on_unconnected_qp) {
    Side side;
    expect_error(side.try_post_send(side.make_request(IBV_WR_SEND, 0).get_wr()), EINVAL,
                 "not connected");
    side.post_receive(0);
}

TEST(chains, invalid_wr_rejects_whole_chain_and_sets_bad_wr) {
    Pair pair;
    Side& local = pair.local;
    void (*const corruptions[])(ibv_send_wr&) = {
        [](ibv_send_wr& request) { request.num_sge = 17; },
        [](ibv_send_wr& request) { request.opcode = IBV_WR_TSO; },
        [](ibv_send_wr& request) {
            request.send_flags |= IBV_SEND_INLINE, request.sg_list->length = 65;
        },
        [](ibv_send_wr& request) {
            request.opcode = IBV_WR_ATOMIC_CMP_AND_SWP, request.sg_list->length = 4;
        }};
    for (const auto corrupt : corruptions) {
        Chain chain(local, 0, 4);
        corrupt(*chain.get_wr(2));
        CHECK_EQ(local.try_post_send(chain.get_wr(0)), -EINVAL);
        CHECK_EQ(local.bad_wr, chain.get_wr(2));
    }
    local.expect_no_completion();
    CHECK_EQ(pair.read_remote_word(0), 0);
}

TEST(chains, success_sets_bad_wr_to_null) {
    Pair pair;
    Chain chain(pair.local, 0, 3);
    pair.local.bad_wr = chain.get_wr(1);
    expect_ok(pair.local.try_post_send(chain.get_wr(0)));
    CHECK_EQ(pair.local.bad_wr, nullptr);
    for (std::uint64_t id = 0; id < 3; ++id) pair.local.expect_completion(id);
}

TEST(chains, oversized_or_circular_chain_is_rejected) {
    Pair pair;
    Chain chain(pair.local, 0, 129);
    expect_error(pair.local.try_post_send(chain.get_wr(0)), EINVAL,
                 "longer than the queue's depth of 128");
    chain.get_wr(1)->next = chain.get_wr(0);
    expect_error(pair.local.try_post_send(chain.get_wr(0)), EINVAL, "longer");
}

// On any device, a SEND keeps its send queue slot until the peer posts a receive.
TEST(chains, post_is_all_or_nothing_when_queue_fills) {
    constexpr std::size_t length = 100;
    Pair pair;
    Side& local = pair.local;
    std::size_t posted_count = 0;
    for (;; posted_count += length) {
        Chain chain(local, posted_count, length);
        for (Request& request : chain.requests) request.wr.opcode = IBV_WR_SEND;
        const int result = local.try_post_send(chain.get_wr(0));
        if (result == 0) continue;
        expect_error(result, EAGAIN, "the queue is full");
        CHECK_EQ(local.bad_wr, chain.get_wr(0));
        break;
    }
    CHECK_LE(2 * length, posted_count);
    for (std::size_t id = 0; id < posted_count; ++id) {
        pair.run_remote(
            [](Side& remote, std::uint64_t index) { return remote.post_receive(index), index; },
            id);
        local.expect_completion(id);
        CHECK_EQ(pair.run_remote(
                     [](Side& remote, std::uint64_t index) {
                         return remote.expect_completion(index), remote.words[index];
                     },
                     id),
                 id + 1);
    }
    local.expect_no_completion();
}

TEST(waiting, poll_does_not_block_and_wait_times_out) {
    const Side side;
    ibv_wc completion{};
    CHECK_EQ(pinbell_poll(side.cq, 1, &completion), 0);
    CHECK_EQ(pinbell_wait(side.cq, 1, &completion, 0), -ETIMEDOUT);
    const auto start = std::chrono::steady_clock::now();
    CHECK_EQ(pinbell_wait(side.cq, 1, &completion, 30), -ETIMEDOUT);
    CHECK(std::chrono::steady_clock::now() - start >= std::chrono::milliseconds(30));
}

TEST(waiting, wakes_all_waiting_threads) {
    constexpr int threads = 4;
    Pair pair;
    for (int round = 0; round < 10; ++round) {
        std::vector<std::jthread> waiters;
        waiters.reserve(threads);
        for (int i = 0; i < threads; ++i) {
            waiters.emplace_back([&] {
                ibv_wc completion{};
                CHECK_EQ(pinbell_wait(pair.local.cq, 1, &completion, PINBELL_FOR_EVER), 1);
            });
        }
        harness::sleep_ms(round % 3);
        expect_ok(pair.local.try_post_send(Chain(pair.local, 0, threads).get_wr(0)));
    }
}

TEST(waiting, peer_exit_flushes_posted_receives) {
    Pair pair;
    pair.local.post_receive(1);
    pair.local.post_receive(2);
    pair.send_from_remote(42);
    const std::jthread kill_thread([&] {
        harness::sleep_ms(quiet_period_ms);
        pair.process.kill();
    });
    pair.local.expect_completion(1);
    pair.local.expect_completion(2, IBV_WC_WR_FLUSH_ERR);
}

TEST(counters, report_path_only_on_pinbell0) {
    Pair pair;
    pair.local.post_and_wait(pair.local.make_request(IBV_WR_RDMA_WRITE, 0, 1000));
    pinbell_counters counters{sizeof counters};
    const int result = pinbell_query_qp_counters(pair.local.device, pair.local.qp, &counters);
    if (!is_pinbell_device()) return expect_error(result, EOPNOTSUPP, "only pinbell0");
    CHECK_EQ(counters.mapped_bytes, 8000);
}

}  // namespace
}  // namespace api
