// Fetch-and-add and compare-and-swap.
#include "verbs/fixture/endpoint.h"

namespace sanity {
namespace {

TEST(atomics, fetch_add_returns_old_value_and_wraps) {
    auto [remote, local] = EndpointPair();
    const Span word = remote.memory.get_word(1);
    remote.store(word, UINT64_MAX - 1);
    const ibv_wc completion =
        local.qp.post_and_wait(make_fetch_add(local.memory.get_word(), word, 0x1'0000'0005));
    CHECK_EQ(completion.opcode, IBV_WC_FETCH_ADD);
    CHECK_EQ(completion.byte_len, 8);
    CHECK_EQ(local.memory.load(), UINT64_MAX - 1);
    CHECK_EQ(remote.load(word), 0x1'0000'0003);
    CHECK_EQ(remote.load(remote.memory.get_word(0)), poison_word);
    CHECK_EQ(remote.load(remote.memory.get_word(2)), poison_word);
    CHECK_EQ(local.memory.get_word(1).load(), poison_word);
}

TEST(atomics, compare_swap_swaps_only_on_64_bit_match) {
    auto [remote, local] = EndpointPair();
    const Span result = local.memory.get_word();
    remote.store(remote.memory, 0x1'0000'0007);
    local.qp.post_and_wait(make_compare_swap(result, remote.memory, 7, 8));
    CHECK_EQ(result.load(), 0x1'0000'0007);
    result.fill_poison();
    CHECK_EQ(
        local.qp.post_and_wait(make_compare_swap(result, remote.memory, 0x1'0000'0007, 9)).opcode,
        IBV_WC_COMP_SWAP);
    CHECK_EQ(result.load(), 0x1'0000'0007);
    CHECK_EQ(remote.load(remote.memory), 9);
}

TEST(atomics, result_buffer_may_be_misaligned) {
    auto [remote, local] = EndpointPair();
    remote.fill_pattern(remote.memory.get_word(), 0);
    local.qp.post_and_wait(make_fetch_add(local.memory.subspan(4093, 8), remote.memory, 0));
    local.memory.expect_pattern_only_in(local.memory.subspan(4093, 8), 0);
}

TEST(atomics, fetch_add_succeeds_at_both_ends_of_unaligned_mr) {
    auto [remote, local] = EndpointPair();
    const Span unaligned = remote.run_task([](Endpoint& endpoint) {
        return endpoint.register_memory(endpoint.memory.subspan(40, 9000));
    });
    for (const Span word : {unaligned.first(8), unaligned.subspan(5000, 8), unaligned.last(8)}) {
        local.qp.post_and_wait(make_fetch_add(local.memory.get_word(), word, 1));
        CHECK_EQ(remote.load(word), poison_word + 1);
    }
}

TEST(atomics, alignment_is_checked_on_translated_address) {
    skip_unless_pinbell("adapters require the iova and the address to have the same page offset");
    auto [remote, local] = EndpointPair();
    const Span shifted = remote.run_task([](Endpoint& endpoint) {
        return endpoint.register_at_iova(endpoint.memory.subspan(4, 64), 0);
    });
    local.qp.post_and_wait(make_fetch_add(local.memory.get_word(), shifted.get_word(1), 1),
                           IBV_WC_REM_INV_REQ_ERR);
    remote.expect_poison(remote.memory);
}

TEST(atomics, pipelined_requests_execute_in_order) {
    auto [remote, local] = EndpointPair();
    remote.store(remote.memory, 0);
    for (std::size_t i = 0; i < 64; ++i) {
        local.qp.post(make_fetch_add(local.memory.get_word(i), remote.memory, 1).set_wr_id(i));
    }
    for (std::size_t i = 0; i < 64; ++i) {
        local.cq.expect_completion(i);
        CHECK_EQ(local.memory.get_word(i).load(), i);
    }
}

constexpr std::uint64_t round_count = 300;

// Returns the sum of the values fetched.
std::uint64_t run_fetch_adds(const Qp& qp, Span result, Span counter) {
    std::uint64_t sum = 0;
    for (std::uint64_t i = 0; i < round_count; ++i) {
        qp.post_and_wait(make_fetch_add(result, counter, 1));
        sum += result.load();
    }
    return sum;
}

TEST(atomics, fetch_add_is_atomic_across_processes_and_qps) {
    RemoteEndpoint remotes[] = {RemoteEndpoint(), RemoteEndpoint(), RemoteEndpoint()};
    Endpoint owner;
    const Span counter = owner.memory.get_word();
    counter.store(0);
    for (RemoteEndpoint& remote : remotes) {
        const Qp qp = remote.connect_new_qp(owner.create_qp(owner.cq));
        remote.start_task([=](Endpoint& endpoint) {
            return run_fetch_adds(qp, endpoint.memory.get_word(), counter);
        });
    }
    owner.qp.connect(owner.qp.address);
    std::uint64_t sum = run_fetch_adds(owner.qp, owner.memory.get_word(1), counter);
    for (RemoteEndpoint& remote : remotes) sum += remote.finish_task<std::uint64_t>();
    const std::uint64_t total = 4 * round_count;
    CHECK_EQ(counter.load(), total);
    CHECK_EQ(sum, total * (total - 1) / 2);
}

TEST(atomics, fetch_add_is_atomic_against_target_cpu) {
    skip_unless_pinbell("adapters need be atomic only among their own requests");
    auto [remote, local] = EndpointPair();
    const Span counter = local.memory.get_word();
    counter.store(0);
    remote.start_task([=](Endpoint& endpoint) {
        run_fetch_adds(endpoint.qp, endpoint.memory.get_word(), counter);
    });
    std::uint64_t cpu_add_count = 0;
    while (!remote.process.has_pending_input()) {
        for (int i = 0; i < 1000; ++i, ++cpu_add_count) {
            __atomic_add_fetch(reinterpret_cast<std::uint64_t*>(counter.bytes), 1,
                               __ATOMIC_RELAXED);
        }
    }
    remote.finish_task();
    CHECK_EQ(counter.load(), cpu_add_count + round_count);
}

// Increments the word after the lock with a read and a write.
void increment_under_lock(const Qp& qp, Span scratch, Span lock) {
    CHECK(wait_until([&] {
        qp.post_and_wait(make_compare_swap(scratch, lock, 0, 1));
        return scratch.load() == 0;
    }));
    qp.post_and_wait(make_rdma_read(scratch, lock.get_word(1)));
    scratch.store(scratch.load() + 1);
    qp.post_and_wait(make_rdma_write(scratch, lock.get_word(1)));
    qp.post_and_wait(make_compare_swap(scratch, lock, 1, 0));
}

TEST(atomics, compare_swap_provides_mutual_exclusion) {
    RemoteEndpoint remotes[] = {RemoteEndpoint(), RemoteEndpoint()};
    Endpoint owner;
    const Span lock = owner.memory;
    lock.get_word(0).store(0);
    lock.get_word(1).store(0);
    for (RemoteEndpoint& remote : remotes) {
        const Qp qp = remote.connect_new_qp(owner.create_qp(owner.cq));
        remote.start_task([=](Endpoint& endpoint) {
            for (int i = 0; i < 100; ++i)
                increment_under_lock(qp, endpoint.memory.get_word(), lock);
        });
    }
    for (RemoteEndpoint& remote : remotes) remote.finish_task();
    CHECK_EQ(lock.get_word(1).load(), 200);
}

}  // namespace
}  // namespace sanity
