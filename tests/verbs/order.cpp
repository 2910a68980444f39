// Requests take effect in order across opcodes, and data is visible before its flag or CQE.
#include "verbs/fixture/endpoint.h"

namespace sanity {
namespace {

constexpr std::size_t large_bytes = 200 * kib + 3;
constexpr std::size_t sizes[] = {8, 40, 200, 3000, 20'000, large_bytes};
constexpr EndpointConfig large_config{.memory_bytes = 4 * large_bytes};

TEST(order, read_observes_earlier_send_without_target_polling) {
    auto [remote, local] = EndpointPair(large_config);
    for (const std::size_t size : sizes) {
        local.memory.first(size).fill_pattern(size);
        remote.post_recv(remote.memory);
        local.qp.post(make_send(local.memory.first(size)).set_unsignaled());
        local.qp.post_and_wait(make_rdma_read(local.memory.last(size), remote.memory));
        local.memory.last(size).expect_pattern(size);
    }
}

TEST(order, read_on_other_qp_observes_completed_send) {
    auto [remote, local] = EndpointPair(large_config);
    const Qp other = local.create_qp(local.cq);
    remote.connect_new_qp(other);
    for (const std::size_t size : sizes) {
        local.memory.first(size).fill_pattern(size);
        remote.post_recv(remote.memory);
        local.qp.post_and_wait(make_send(local.memory.first(size)));
        other.post_and_wait(make_rdma_read(local.memory.last(size), remote.memory));
        local.memory.last(size).expect_pattern(size);
    }
}

TEST(order, write_overwrites_earlier_send) {
    auto [remote, local] = EndpointPair(large_config);
    for (const std::size_t size : sizes) {
        local.memory.first(size).fill_pattern(1);
        local.memory.last(size).fill_pattern(size);
        remote.post_recv(remote.memory);
        local.qp.post(make_send(local.memory.first(size)).set_unsignaled());
        local.qp.post_and_wait(make_rdma_write(local.memory.last(size), remote.memory));
        remote.expect_completion();
        remote.expect_pattern(remote.memory.first(size), size);
    }
}

TEST(order, atomic_observes_earlier_send) {
    auto [remote, local] = EndpointPair();
    local.memory.store(40);
    remote.post_recv(remote.memory);
    local.qp.post(make_send(local.memory.get_word()).set_unsignaled());
    local.qp.post_and_wait(make_fetch_add(local.memory.get_word(1), remote.memory, 2));
    CHECK_EQ(local.memory.get_word(1).load(), 40);
    remote.expect_completion();
    CHECK_EQ(remote.load(remote.memory), 42);
}

TEST(order, later_send_overwrites_earlier_send_in_same_buffer) {
    auto [remote, local] = EndpointPair(large_config);
    local.memory.fill_pattern(0);
    for (const std::size_t earlier : {8UL, 3000UL, large_bytes}) {
        for (const std::size_t later : {8UL, 3000UL, large_bytes}) {
            remote.post_recv(remote.memory, 1);
            remote.post_recv(remote.memory, 2);
            local.qp.post(make_send(local.memory.first(earlier)).set_unsignaled());
            local.qp.post_and_wait(make_send(local.memory.subspan(77, later)));
            CHECK_EQ(remote.expect_completion(1).byte_len, earlier);
            CHECK_EQ(remote.expect_completion(2).byte_len, later);
            remote.expect_pattern(remote.memory.first(later), 77);
        }
    }
}

TEST(order, read_observes_earlier_write) {
    auto [remote, local] = EndpointPair(large_config);
    for (const std::size_t size : sizes) {
        local.memory.first(size).fill_pattern(size);
        local.qp.post(make_rdma_write(local.memory.first(size), remote.memory).set_unsignaled());
        local.qp.post_and_wait(make_rdma_read(local.memory.last(size), remote.memory));
        local.memory.last(size).expect_pattern(size);
    }
}

TEST(order, fenced_write_waits_for_earlier_read) {
    auto [remote, local] = EndpointPair(large_config);
    for (const std::size_t size : sizes) {
        remote.fill_pattern(remote.memory.first(size), size);
        const Span staging_buffer = local.memory.first(size);
        local.qp.post(make_rdma_read(staging_buffer, remote.memory).set_unsignaled());
        local.qp.post_and_wait(
            make_rdma_write(staging_buffer, remote.memory.last(size)).add_flag(IBV_SEND_FENCE));
        remote.expect_pattern(remote.memory.last(size), size);
    }
}

TEST(order, write_is_visible_when_later_send_is_received) {
    auto [remote, local] = EndpointPair(large_config);
    for (const std::size_t size : sizes) {
        local.memory.first(size).fill_pattern(size);
        remote.post_recv(remote.memory.last(8));
        remote.start_task([=](Endpoint& endpoint) {
            endpoint.cq.expect_completion();
            endpoint.memory.first(size).expect_pattern(size);
        });
        local.qp.post(make_rdma_write(local.memory.first(size), remote.memory).set_unsignaled());
        local.qp.post_and_wait(make_send(local.memory.get_word()));
        remote.finish_task();
    }
}

TEST(order, write_is_visible_before_later_flag_write_to_other_mr) {
    auto [remote, local] = EndpointPair(large_config);
    local.memory.fill_pattern(0);
    for (const MemoryKind kind : {MemoryKind::ordinary, MemoryKind::memfd}) {
        const Span flag = remote.run_task([=](Endpoint& endpoint) {
            return endpoint.register_memory(endpoint.map_memory(8, kind));
        });
        remote.start_task([=](Endpoint& endpoint) {
            flag.wait_for_last_byte();
            endpoint.memory.expect_pattern(0);
            endpoint.memory.fill_poison();
        });
        local.qp.post(make_rdma_write(local.memory, remote.memory).set_unsignaled());
        local.qp.post_and_wait(make_rdma_write(local.memory.get_word(), flag));
        remote.finish_task();
    }
}

TEST(order, cqes_are_in_posting_order) {
    auto [remote, local] = EndpointPair(large_config);
    const Span local_buffer = local.memory;
    const Span remote_buffer = remote.memory;
    WorkRequest requests[] = {
        make_rdma_read(local_buffer.first(large_bytes), remote_buffer),
        make_send(local_buffer.last(8)),
        make_fetch_add(local_buffer.get_word(), remote_buffer, 1),
        make_rdma_write(local_buffer.last(8), remote_buffer),
        make_send(local_buffer.last(20'000)),
        make_rdma_write(local_buffer.last(8), remote_buffer).set_immediate(1)};
    for (std::uint64_t id = 0; id < 15; ++id) remote.post_recv(remote_buffer.last(large_bytes), id);
    for (std::uint64_t id = 0; id < 30; ++id) local.qp.post(requests[id % 6].set_wr_id(id));
    for (std::uint64_t id = 0; id < 30; ++id) local.cq.expect_completion(id);
    for (std::uint64_t id = 0; id < 15; ++id) remote.expect_completion(id);
}

TEST(order, no_wqe_overtakes_deferred_send) {
    auto [remote, local] = EndpointPair();
    local.memory.fill_pattern(0);
    local.qp.post(make_send(local.memory.get_word()).set_wr_id(1));
    local.qp.post(make_rdma_write(local.memory.get_word(), remote.memory).set_wr_id(2));
    local.cq.expect_no_completion();
    remote.expect_poison(remote.memory);
    remote.post_recv(remote.memory.last(8));
    local.cq.expect_completion(1);
    local.cq.expect_completion(2);
}

// The target polls the last byte and resets it immediately, as perftest does.
TEST(order, last_byte_of_write_is_stored_last_and_once) {
    auto [remote, local] = EndpointPair(large_config);
    local.memory.fill_pattern(0);
    for (std::size_t round = 0; round < 120; ++round) {
        const Span target = remote.memory.subspan(round / 6, sizes[round % 6] + round % 5);
        remote.start_task([=](Endpoint&) {
            target.wait_for_last_byte();
            target.last(1).fill_poison();
            const std::size_t tail_offset = target.size - target.size / 8 - 1;
            target.subspan(tail_offset, target.size / 8).expect_pattern(tail_offset);
            target.first(target.size - 1).expect_pattern(0);
            target.fill_poison();
        });
        local.qp.post_and_wait(make_rdma_write(local.memory.first(target.size), target));
        remote.finish_task();
        remote.expect_poison(target);
    }
}

// NCCL writes up to eight such records at once, and polls the last word of each.
TEST(order, each_64_byte_record_is_complete_when_its_last_word_is_visible) {
    auto [remote, local] = EndpointPair();
    local.memory.fill_pattern(0);
    for (std::size_t round = 0; round < 120; ++round) {
        const Span records = remote.memory.first((round % 8 + 1) * 64);
        remote.start_task([=](Endpoint&) {
            for (std::size_t offset = 0; offset < records.size; offset += 64) {
                records.subspan(offset, 64).wait_for_last_byte();
                records.subspan(offset, 64).expect_pattern(offset);
            }
            records.fill_poison();
        });
        local.qp.post_and_wait(make_rdma_write(local.memory.first(records.size), records));
        remote.finish_task();
    }
}

constexpr std::size_t message_count = 3000;
constexpr std::size_t stream_window = 16;
constexpr std::size_t slot_bytes = 40 * kib;

std::size_t get_message_bytes(std::size_t index) {
    return index % 29 == 0 ? slot_bytes - index : index * 37 % 700;
}

TEST(order, long_stream_of_mixed_sizes_arrives_intact) {
    auto [remote, local] = EndpointPair({.memory_bytes = stream_window * slot_bytes});
    remote.start_task([](Endpoint& endpoint) {
        for (std::size_t i = 0; i < message_count + stream_window; ++i) {
            const Span slot = endpoint.memory.get_slot(i % stream_window, slot_bytes);
            if (const std::size_t completed_index = i - stream_window; i >= stream_window) {
                CHECK_EQ(endpoint.cq.expect_completion(completed_index).byte_len,
                         get_message_bytes(completed_index));
                slot.first(get_message_bytes(completed_index)).expect_pattern(completed_index);
            }
            endpoint.qp.post_recv(slot, i);
        }
    });
    local.memory.fill_pattern(0);
    for (std::size_t i = 0; i < message_count + stream_window; ++i) {
        if (i >= stream_window) local.cq.expect_completion(i - stream_window);
        if (i < message_count)
            local.qp.post(make_send(local.memory.subspan(i, get_message_bytes(i))).set_wr_id(i));
    }
    remote.finish_task();
}

}  // namespace
}  // namespace sanity
