// Streams of random WRITEs and READs on overlapping ranges, checked against a sequential model
// while the target is stopped and resumed at random.
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <span>
#include <vector>

#include "harness/seeded_random.h"
#include "stress/shared_object.h"
#include "verbs/fixture/paths.h"

namespace sanity {
namespace {

constexpr std::size_t target_bytes = 96 * kib;
constexpr std::uint32_t queue_depth = 64;
constexpr EndpointConfig stream_config{
    .memory_bytes = queue_depth * target_bytes, .has_channel = true, .queue_depth = queue_depth};

// Each batch uses every local slot once. It is prepared in advance, so that it is posted fast.
class ModelledStream {
public:
    explicit ModelledStream(EndpointPair& pair) : pair_(pair) {}

    void prepare_batch(std::size_t max_bytes) {
        requests_.clear();
        expected_reads_.clear();
        for (std::uint32_t index = 0; index < queue_depth; ++index) {
            const std::size_t length = random_.draw_size(max_bytes);
            const std::size_t offset = random_.draw_below(max_bytes - length + 1);
            const Span local = pair_.local.memory.subspan(index * target_bytes, length);
            const Span remote = pair_.remote.memory.subspan(offset, length);
            const auto modelled = std::span(model_).subspan(offset, length);
            if (random_.is_one_in(3)) {
                requests_.push_back(make_rdma_read(local, remote));
                expected_reads_.emplace_back(local, std::vector(std::from_range, modelled));
            } else {
                random_.fill_bytes(local.bytes, length);
                std::copy_n(local.bytes, length, modelled.begin());
                requests_.push_back(make_rdma_write(local, remote));
            }
            if (index != queue_depth - 1) requests_.back().set_unsignaled();
        }
    }

    // Repeats one WRITE outside the modelled range, so that the stream has begun for the batch.
    void post_filler(int batch_count, std::size_t length) const {
        WorkRequest filler =
            make_rdma_write(pair_.local.memory.last(length), pair_.remote.memory.last(length));
        WorkRequest unsignaled = WorkRequest(filler).set_unsignaled();
        for (int batch = 0; batch < batch_count; ++batch) {
            for (std::uint32_t i = 1; i < queue_depth; ++i) post(unsignaled);
            post(filler);
            wait_for_completion();
        }
    }

    // Calls `interrupt` before a random request.
    template <class Interrupt>
    void run_batch(Interrupt interrupt) {
        const std::size_t interrupt_index = random_.draw_below(queue_depth);
        for (std::size_t index = 0; index < queue_depth; ++index) {
            if (index == interrupt_index) interrupt();
            post(requests_[index]);
        }
        wait_for_completion();
        for (const auto& [local, expected] : expected_reads_)
            CHECK(std::ranges::equal(std::span(local.bytes, local.size), expected));
    }

    void expect_target_matches_model(std::uint8_t* shared_copy) const {
        pair_.remote.run_task([=](Endpoint& endpoint) {
            ibv_wc unused{};
            CHECK_EQ(ibv_poll_cq(endpoint.cq.raw, 1, &unused), 0);  // drains the ring
            std::copy_n(endpoint.memory.bytes, target_bytes, shared_copy);
        });
        CHECK(std::ranges::equal(std::span(shared_copy, target_bytes), model_));
    }

private:
    void post(WorkRequest& request) const {
        ibv_send_wr* bad = nullptr;
        CHECK_EQ(ibv_post_send(pair_.local.qp.raw, request.get_send_wr(), &bad), 0);
    }

    void wait_for_completion() const {
        ibv_wc completion{};
        for (int i = 0; i < 100'000; ++i) {
            if (CHECK_OK(ibv_poll_cq(pair_.local.cq.raw, 1, &completion)) == 0) continue;
            CHECK_EQ(completion.status, IBV_WC_SUCCESS);
            return;
        }
        pair_.local.cq.expect_completion();
    }

    EndpointPair& pair_;
    harness::SeededRandom random_;
    std::vector<std::uint8_t> model_ = std::vector(target_bytes, poison_byte);
    std::vector<WorkRequest> requests_;
    std::vector<std::pair<Span, std::vector<std::uint8_t>>> expected_reads_;
};

struct SharedState {
    std::atomic<bool> should_poll;
    std::array<std::uint8_t, target_bytes> target_copy;
};

// The target's progress thread serves the stream, unless the target polls its CQ.
void run_streams(bool does_target_poll) {
    auto& shared = make_shared_between_processes<SharedState>();
    EndpointPair pair(stream_config);
    const bool has_direct_path = is_mapped() || is_copied(pair.remote) || !is_pinbell_device();
    ModelledStream stream(pair);
    // Large WRITEs form a stream even in a slow build.
    if (can_queue_requests(pair.remote)) {
        CHECK(wait_until([&] {
            stream.post_filler(1, target_bytes);
            return query_counters(pair.local.qp).assisted_bytes != 0;
        }));
    }
    for (std::uint64_t round = 0; round < harness::get_round_count(200); ++round) {
        stream.prepare_batch(std::array{16UL, 1500UL, target_bytes}[round % 3]);
        shared.should_poll = does_target_poll;
        pair.remote.start_task([should_poll = &shared.should_poll](Endpoint& endpoint) {
            for (ibv_wc unused{}; *should_poll;)
                CHECK_EQ(ibv_poll_cq(endpoint.cq.raw, 1, &unused), 0);
        });
        stream.post_filler(8, round % 8 == 0 ? 16 * kib : 8);
        const bool stops = has_direct_path && round % 2 == 0;
        stream.run_batch([&] {
            if (stops) CHECK_OK(kill(pair.remote.process.get_pid(), SIGSTOP));
        });
        if (stops) {
            pair.remote.process.wait_for_stop();
            // Overwrites what the target may have been copying when it stopped.
            stream.prepare_batch(std::array{16UL, 1500UL, target_bytes}[round % 3]);
            stream.run_batch([] {});
            pair.remote.process.resume();
        }
        shared.should_poll = false;
        pair.remote.finish_task();
        stream.expect_target_matches_model(shared.target_copy.data());
    }
}

TEST(model, stream_to_sleeping_target_survives_stops) {
    run_streams(false);
}

TEST(model, stream_to_polling_target_survives_stops) {
    run_streams(true);
}

}  // namespace
}  // namespace sanity
