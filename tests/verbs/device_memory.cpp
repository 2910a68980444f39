// Device memory, accessed with ibv_memcpy_*_dm() and through an MR.
#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

constexpr std::size_t length = 10'000;

ibv_dm* allocate_dm(Device& device, std::size_t size = length) {
    skip_on_soft_roce("Soft-RoCE has no device memory");
    ibv_alloc_dm_attr attributes{.length = size};
    return device.adopt<ibv_free_dm>(CHECK_OK(ibv_alloc_dm(device.context, &attributes)));
}

ibv_mr* try_register_dm(const Device& device, ibv_dm* memory, std::size_t offset, std::size_t size,
                        unsigned access = all_access | IBV_ACCESS_ZERO_BASED) {
    return ibv_reg_dm_mr(device.pd, memory, offset, size, access);
}

// The result's `bytes` is null, because device memory has no host address.
Span register_dm(Device& device, ibv_dm* memory, std::size_t offset, std::size_t size) {
    ibv_mr* region =
        device.adopt<ibv_dereg_mr>(CHECK_OK(try_register_dm(device, memory, offset, size)));
    CHECK(region->length == size && region->pd == device.pd);
    return {nullptr, size, 0, region->lkey, region->rkey, region};
}

void copy_to_dm(ibv_dm* memory, std::size_t offset, Span from) {
    CHECK_EQ(ibv_memcpy_to_dm(memory, offset, from.bytes, from.size), 0);
}

Span copy_from_dm(ibv_dm* memory, std::size_t offset, Span into) {
    into.fill_poison();
    CHECK_EQ(ibv_memcpy_from_dm(into.bytes, memory, offset, into.size), 0);
    return into;
}

TEST(device_memory, allocations_hold_independent_contents) {
    Device device;
    ibv_dm* memories[] = {allocate_dm(device), allocate_dm(device, 4), allocate_dm(device)};
    const Span host = device.map_memory(length);
    for (const std::size_t i : {0, 1, 2}) {
        host.fill_pattern(i);
        copy_to_dm(memories[i], 0, host.first(i == 1 ? 4 : length));
    }
    copy_from_dm(memories[0], 0, host).expect_pattern(0);
    copy_from_dm(memories[1], 0, host.first(4)).expect_pattern(1);
    copy_from_dm(memories[2], 5000, host.first(100)).expect_pattern(5002);
}

TEST(device_memory, memcpy_rejects_out_of_bounds_or_misaligned_offset) {
    Device device;
    ibv_dm* memory = allocate_dm(device);
    const Span host = device.map_memory(2 * length);
    for (const std::uint64_t offset : {length - 4, length + 4, UINT64_MAX - 3, 2UL}) {
        CHECK_NE(ibv_memcpy_to_dm(memory, offset, host.bytes, 8), 0);
        CHECK_NE(ibv_memcpy_from_dm(host.bytes, memory, offset, 8), 0);
    }
    host.expect_poison();
}

TEST(device_memory, alloc_dm_enforces_max_dm_size) {
    Device device;
    allocate_dm(device);
    for (const std::uint64_t size : {0UL, device.query_device_ex().max_dm_size + 1}) {
        ibv_alloc_dm_attr attributes{.length = size};
        CHECK_EQ(ibv_alloc_dm(device.context, &attributes), nullptr);
    }
}

TEST(device_memory, peers_access_mr_at_zero_based_addresses) {
    auto [remote, local] = EndpointPair();
    ibv_dm* memory = allocate_dm(local);
    const Span region = register_dm(local, memory, 1000, 8000);
    const Span remote_buffer = remote.memory.first(region.size);
    remote.fill_pattern(remote_buffer, 0);
    remote.post_and_wait(make_rdma_write(remote_buffer, region));
    copy_from_dm(memory, 1000, local.memory.first(region.size)).expect_pattern(0);

    local.memory.store(5);
    copy_to_dm(memory, 1000, local.memory.get_word());
    remote.post_and_wait(make_fetch_add(remote_buffer.get_word(), region, 1));
    remote.post_and_wait(make_rdma_read(remote_buffer.get_word(1), region));
    CHECK(remote.load(remote_buffer.get_word()) == 5 &&
          remote.load(remote_buffer.get_word(1)) == 6);
    remote.expect_failure(make_rdma_write(remote.memory.first(8001), region),
                          IBV_WC_REM_ACCESS_ERR);
}

TEST(device_memory, mr_serves_as_send_and_recv_buffer) {
    auto [remote, local] = EndpointPair();
    const Span region = register_dm(local, allocate_dm(local), 0, length);
    for (const std::size_t size : {8UL, length}) {
        remote.fill_pattern(remote.memory, size);
        local.qp.post_recv(region);
        remote.post_and_wait(make_send(remote.memory.first(size)));
        local.cq.expect_completion();
        remote.post_recv(remote.memory.last(size));
        local.qp.post_and_wait(make_send(region.first(size)));
        remote.expect_completion();
        remote.expect_pattern(remote.memory.last(size), size);
    }
}

TEST(device_memory, reg_dm_mr_requires_valid_range_and_zero_based_access) {
    Device device;
    ibv_dm* memory = allocate_dm(device);
    CHECK_EQ(try_register_dm(device, memory, 8, length), nullptr);
    CHECK_EQ(try_register_dm(device, memory, UINT64_MAX - 7, 16), nullptr);
    CHECK_EQ(try_register_dm(device, memory, 0, length, all_access), nullptr);
}

TEST(device_memory, free_dm_returns_ebusy_while_registered) {
    Device device;
    ibv_dm* memory = allocate_dm(device);
    for (const Span& region :
         {register_dm(device, memory, 0, 8), register_dm(device, memory, 0, length)}) {
        CHECK_EQ(device.try_destroy(memory), EBUSY);
        device.destroy(region.mr);
    }
    device.destroy(memory);
}

}  // namespace
}  // namespace sanity
