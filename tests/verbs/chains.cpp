// Chains of small SENDs in one ibv_post_send(), which pinbell publishes to the ring as a batch.
#include <cstdlib>
#include <vector>

#include "verbs/fixture/endpoint.h"

namespace sanity {
namespace {

constexpr std::size_t send_count = 150;
constexpr std::size_t slot_bytes = 64;
constexpr EndpointConfig deep_queue_config{.cq_depth = 512, .queue_depth = 256, .timeout = 12};

// Most lengths fit in a ring slot.
std::size_t get_message_bytes(std::size_t index) {
    return index % 97 == 96 ? slot_bytes : 1 + index % 32;
}

std::vector<WorkRequest> make_send_chain(Span memory) {
    memory.fill_pattern(0);
    std::vector<WorkRequest> chain;
    chain.reserve(send_count);
    for (std::size_t i = 0; i < send_count; ++i)
        chain.push_back(
            make_send(memory.subspan(i, get_message_bytes(i))).set_immediate(i).set_wr_id(i));
    return chain;
}

void post_chain(const Qp& qp, std::vector<WorkRequest>& chain) {
    for (std::size_t i = 1; i < chain.size(); ++i)
        chain[i - 1].get_send_wr()->next = chain[i].get_send_wr();
    ibv_send_wr* bad_wr = nullptr;
    CHECK_EQ(ibv_post_send(qp.raw, chain.front().get_send_wr(), &bad_wr), 0);
}

void post_receives(Endpoint& side, std::size_t first, std::size_t end) {
    for (std::size_t i = first; i < end; ++i)
        side.qp.post_recv(side.memory.get_slot(i, slot_bytes), i);
}

void expect_received(Endpoint& side, std::size_t first, std::size_t end) {
    for (std::size_t i = first; i < end; ++i) {
        CHECK_EQ(side.cq.expect_completion(i).byte_len, get_message_bytes(i));
        const Span slot = side.memory.get_slot(i, slot_bytes);
        slot.expect_pattern_only_in(slot.first(get_message_bytes(i)), i);
    }
}

TEST(chains, sends_arrive_in_order_and_wait_for_recv_wqes) {
    for (const std::size_t posted_count : {send_count, 70UL}) {
        auto [remote, local] = EndpointPair(deep_queue_config);
        remote.run_task([=](Endpoint& endpoint) { post_receives(endpoint, 0, posted_count); });
        auto chain = make_send_chain(local.memory);
        post_chain(local.qp, chain);
        remote.run_task([=](Endpoint& endpoint) {
            expect_received(endpoint, 0, posted_count);
            post_receives(endpoint, posted_count, send_count);
            expect_received(endpoint, posted_count, send_count);
        });
        for (std::size_t i = 0; i < send_count; ++i) local.cq.expect_completion(i);
        local.cq.expect_no_completion();
    }
}

TEST(chains, injected_fault_fails_its_wr_and_flushes_rest_of_chain) {
    skip_unless_pinbell("only pinbell injects faults");
    constexpr std::size_t failing_index = 40;
    RemoteEndpoint remote(deep_queue_config);
    CHECK_OK(setenv("PINBELL_INJECT", "rem_op_err@42", 1));
    Endpoint local(deep_queue_config);
    connect(local, remote);
    remote.run_task([](Endpoint& endpoint) { post_receives(endpoint, 0, send_count); });
    // WR 1 resolves the remote QP, so that the chain starts with a burst.
    local.qp.post_and_wait(make_rdma_write(local.memory.get_word(), remote.memory.last(8)));
    auto chain = make_send_chain(local.memory);
    post_chain(local.qp, chain);
    for (std::size_t i = 0; i < failing_index; ++i) local.cq.expect_completion(i);
    local.cq.expect_completion(failing_index, IBV_WC_REM_OP_ERR);
    for (std::size_t i = failing_index + 1; i < send_count; ++i)
        local.cq.expect_completion(i, IBV_WC_WR_FLUSH_ERR);
    remote.run_task([](Endpoint& endpoint) {
        expect_received(endpoint, 0, failing_index);
        endpoint.cq.expect_no_completion();
    });
}

TEST(chains, invalid_lkey_flushes_rest_of_chain) {
    skip_on_soft_roce("Soft-RoCE gives other statuses for an invalid local SGE");
    constexpr std::size_t bad_index = 40;
    auto [remote, local] = EndpointPair(deep_queue_config);
    remote.run_task([](Endpoint& endpoint) { post_receives(endpoint, 0, send_count); });
    auto chain = make_send_chain(local.memory);
    chain[bad_index] =
        make_send(local.memory.get_word().with_key(local.memory.lkey + 1)).set_wr_id(bad_index);
    post_chain(local.qp, chain);
    for (std::size_t i = 0; i < bad_index; ++i) local.cq.expect_completion(i);
    local.cq.expect_completion(bad_index, IBV_WC_LOC_PROT_ERR);
    for (std::size_t i = bad_index + 1; i < send_count; ++i)
        local.cq.expect_completion(i, IBV_WC_WR_FLUSH_ERR);
    remote.run_task([](Endpoint& endpoint) {
        expect_received(endpoint, 0, bad_index);
        endpoint.cq.expect_no_completion();
    });
}

TEST(chains, only_delivered_sends_succeed_when_receiver_deregisters) {
    for (int round = 0; round < 20; ++round) {
        auto [remote, local] = EndpointPair(deep_queue_config);
        post_receives(local, 0, send_count);
        remote.start_task([](Endpoint& endpoint) {
            auto chain = make_send_chain(endpoint.memory);
            post_chain(endpoint.qp, chain);
            std::size_t successes = 0;
            for (std::size_t i = 0; i < send_count; ++i)
                successes += endpoint.cq.wait_for_completion().status == IBV_WC_SUCCESS ? 1 : 0;
            return successes;
        });
        expect_received(local, 0, 1);
        local.destroy(local.memory.mr);
        expect_received(local, 1, remote.finish_task<std::size_t>());
    }
}

}  // namespace
}  // namespace sanity
