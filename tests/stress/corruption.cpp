// A peer corrupts arbitrary fields of the memory that it shares with this process.
#include <thread>

#include "stress/memory_corruptor.h"
#include "verbs/fixture/endpoint.h"
#include "verbs/fixture/resource_usage.h"

namespace sanity {
namespace {

using pinbell::link::Region;

constexpr std::size_t receive_bytes = 20 * kib;
constexpr std::uint64_t first_receive_id = std::uint64_t{1} << 60;

// A process whose remotely writable region lies between memory that no peer may modify.
struct Target {
    Target() { connect(local, unrelated_peer); }

    void expect_intact() {
        arena.first(accessible.bytes - arena.bytes).expect_poison();
        arena.last(arena.bytes + arena.size - accessible.bytes - accessible.size).expect_poison();
        expect_traffic_succeeds(local, unrelated_peer);
    }

    RemoteEndpoint unrelated_peer;
    Endpoint local;
    Span arena = local.map_memory(256 * kib);
    Span accessible = local.register_memory(arena.subspan(72 * kib + 8, 100 * kib));
    Span read_only = local.register_memory(arena.first(72 * kib), IBV_ACCESS_REMOTE_READ);
    Span other_pd_memory = local.allocate_in_new_pd(64 * kib);
};

// A connection to a peer that has exchanged messages and is now stopped.
class Fixture {
public:
    Fixture(Target& target, const EndpointConfig& config, std::uint64_t stream)
        : peer(config),
          cq(target.local.create_cq(256)),
          srq(config.srq_depth != 0 ? target.local.create_srq(config.srq_depth) : Srq()),
          qp(target.local.create_qp(cq, cq, config, srq)),
          corruptor(warm_up(target), qp, peer.qp, peer.memory,
                    {target.accessible, target.read_only, target.other_pd_memory}, stream),
          target_(target) {}

    ~Fixture() {
        if (!peer.process.has_ended()) peer.process.kill();
        target_.local.destroy(qp.raw);
        if (srq.raw != nullptr) target_.local.destroy(srq.raw);
        target_.local.destroy(cq.raw);
        target_.other_pd_memory.expect_poison();
        target_.expect_intact();
    }
    Fixture(const Fixture&) = delete;
    Fixture& operator=(const Fixture&) = delete;

    RemoteEndpoint peer;
    Cq cq;
    Srq srq;
    Qp qp;
    MemoryCorruptor corruptor;

private:
    pid_t warm_up(const Target& target) {
        qp.connect(peer.qp.address);
        peer.connect(qp.address);
        for (int i = 0; i < 16; ++i) peer.post_recv(peer.memory.first(receive_bytes));
        qp.post_and_wait(make_send(target.accessible.first(1)));
        peer.expect_completion();
        qp.post_recv(target.accessible);
        peer.post_and_wait(make_send(peer.memory.first(2)));
        cq.expect_completion();
        peer.process.stop();
        return peer.process.get_pid();
    }

    Target& target_;
};

// Posts random requests, and checks that each completes once, in order and within its bounds.
class Worker {
public:
    Worker(Fixture& fixture, Span memory, harness::SeededRandom& random)
        : fixture_(fixture), memory_(memory), random_(random) {}

    void run_step() {
        if (posted_count_ - completed_count_ < 16)
            fixture_.qp.post(make_random_request().set_wr_id(posted_count_++));
        if (recv_posted_count_ - recv_completion_count_ < 4)
            fixture_.qp.post_recv(memory_.last(receive_bytes),
                                  first_receive_id + recv_posted_count_++);
        poll_completions();
    }

    void flush_and_verify() {
        fixture_.qp.set_state(IBV_QPS_ERR);
        CHECK(wait_until([&] {
            poll_completions();
            return completed_count_ == posted_count_ &&
                   (fixture_.srq.raw != nullptr || recv_completion_count_ == recv_posted_count_);
        }));
    }

private:
    WorkRequest make_random_request() {
        const std::size_t size = random_.draw_size(receive_bytes);
        const Span local_range = random_.is_one_in(2) ? memory_.first(size) : memory_.last(size);
        const Span remote_range = fixture_.peer.memory.last(size);
        return random_.pick_value(
            {make_send(local_range), make_send(local_range),
             make_rdma_write(local_range, remote_range), make_rdma_read(local_range, remote_range),
             make_fetch_add(memory_.get_word(), fixture_.peer.memory.get_word(), 1)});
    }

    void poll_completions() {
        for (ibv_wc completion{}; CHECK_OK(ibv_poll_cq(fixture_.cq.raw, 1, &completion)) == 1;) {
            if (completion.wr_id < first_receive_id) {
                CHECK_EQ(completion.wr_id, completed_count_++);
                continue;
            }
            CHECK_EQ(completion.wr_id, first_receive_id + recv_completion_count_++);
            if (completion.status == IBV_WC_SUCCESS && completion.opcode == IBV_WC_RECV)
                CHECK_LE(completion.byte_len, receive_bytes);
        }
    }

    Fixture& fixture_;
    Span memory_;
    harness::SeededRandom& random_;
    std::uint64_t posted_count_ = 0;
    std::uint64_t completed_count_ = 0;
    std::uint64_t recv_posted_count_ = 0;
    std::uint64_t recv_completion_count_ = 0;
};

TEST(corruption, random_writes_affect_only_that_connection) {
    skip_unless_pinbell("it depends on pinbell's shared memory layout");
    harness::SeededRandom random;
    Target target;
    target.expect_intact();
    const ResourceUsage before;
    for (std::uint64_t round = 1; round <= harness::get_round_count(100); ++round) {
        const ScopedTrace trace("in round %lu", round);
        Fixture fixture(target, {.srq_depth = random.is_one_in(3) ? 32U : 0U}, round);
        Worker worker(fixture, target.accessible, random);
        // Odd rounds are reproducible. Even rounds corrupt concurrently, to catch double fetches.
        std::jthread corruptor_thread;
        if (round % 2 == 0) {
            corruptor_thread = std::jthread([&](const std::stop_token& token) {
                while (!token.stop_requested()) fixture.corruptor.corrupt_random_field();
            });
        }
        for (int step = 0; step < 200; ++step) {
            if (!corruptor_thread.joinable()) fixture.corruptor.corrupt_random_field();
            worker.run_step();
        }
        corruptor_thread = {};
        fixture.peer.process.kill();
        worker.flush_and_verify();
    }
    expect_usage_at_most(before);
}

TEST(corruption, overwritten_rings_fail_pending_request_and_allow_qp_reset) {
    skip_unless_pinbell("it depends on pinbell's shared memory layout");
    Target target;
    Fixture fixture(target, {.srq_depth = 32}, 0);
    fixture.qp.post(make_send(target.accessible.first(8)));  // only the peer can complete it
    fixture.corruptor.overwrite_rings();
    fixture.cq.expect_completion(0, IBV_WC_RETRY_EXC_ERR);
    fixture.qp.set_state(IBV_QPS_RESET);
}

TEST(corruption, processes_reconnect_after_overwritten_rings) {
    skip_unless_pinbell("it depends on pinbell's shared memory layout");
    Target target;
    Fixture fixture(target, {.srq_depth = 32}, 0);
    fixture.qp.post(make_send(target.accessible.first(8)));
    fixture.corruptor.overwrite_rings();
    fixture.cq.expect_completion(0, IBV_WC_RETRY_EXC_ERR);
    fixture.peer.process.resume();
    // The first attempt may precede the peer's detection that the old link is closed.
    CHECK(wait_until([&] {
        const Qp new_qp =
            target.local.create_qp(target.local.cq, {.timeout = 12, .retry_count = 2});
        fixture.peer.connect_new_qp(new_qp);
        new_qp.post(make_rdma_write(target.accessible.first(8), fixture.peer.memory));
        return target.local.cq.wait_for_completion().status == IBV_WC_SUCCESS;
    }));
}

TEST(corruption, overwritten_segment_fails_next_request) {
    skip_unless_pinbell("it depends on pinbell's shared memory layout");
    Target target;
    Fixture fixture(target, {}, 0);
    fixture.corruptor.overwrite_segment();
    fixture.qp.post_and_wait(make_rdma_write(target.accessible.first(8), fixture.peer.memory),
                             IBV_WC_RETRY_EXC_ERR);
}

TEST(corruption, remote_write_without_local_write_flag_raises_no_signal) {
    skip_unless_pinbell("it depends on pinbell's shared memory layout");
    settings.memory = MemoryKind::memfd;
    Target target;
    Fixture fixture(target, {}, 0);
    fixture.corruptor.update_segment_field<std::uint32_t>(
        fixture.corruptor.get_region_offset() + offsetof(Region, access),
        [](std::uint32_t access) { return access & ~IBV_ACCESS_LOCAL_WRITE; });
    fixture.qp.post(make_rdma_write(target.accessible.first(8), fixture.peer.memory));
    fixture.peer.process.kill();
    CHECK_EQ(fixture.cq.wait_for_completion().wr_id, 0);
}

TEST(corruption, invalid_opcode_raises_async_event) {
    skip_unless_pinbell("it depends on pinbell's shared memory layout");
    Target target;
    Fixture fixture(target, {}, 0);
    fixture.corruptor.inject_message({.opcode = static_cast<pinbell::link::RingOpcode>(99),
                                      .connection = fixture.corruptor.get_local_connection()});
    fixture.qp.wait_for_state(IBV_QPS_ERR);
    target.local.expect_event(IBV_EVENT_QP_REQ_ERR, fixture.qp.raw);
}

}  // namespace
}  // namespace sanity
