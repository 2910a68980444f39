// The program unmaps, moves or protects memory that is still registered. A request then reaches the
// registered pages or fails with a protection error.
#include <malloc.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <span>

#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

constexpr const char* adapter_pins_reason = "an adapter pins the pages";
constexpr int read_write = PROT_READ | PROT_WRITE;
constexpr std::size_t region_bytes = 256 * kib;
constexpr std::size_t old_pattern = 1;
constexpr std::size_t new_pattern = 2;

// Not owned by the fixture, which would unmap the addresses again.
Span map_pages(std::size_t size, void* address = nullptr) {
    const bool is_file = settings.memory == MemoryKind::memfd && address == nullptr;
    const int file = is_file ? create_sealed_memfd(size) : -1;
    const int flags =
        is_file ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0);
    return make_span(CHECK_OK(mmap(address, size, read_write, flags, file, 0)), size);
}

Span allocate_mapping() {
    return map_pages(region_bytes);
}

Span attach_segment() {
    const int id = CHECK_OK(shmget(IPC_PRIVATE, region_bytes, 0600));
    void* address = CHECK_OK(shmat(id, nullptr, 0));
    CHECK_OK(shmctl(id, IPC_RMID, nullptr));
    return make_span(address, region_bytes);
}

// Returns whole pages in the middle of a block, whose address is stored before them.
Span allocate_block(std::size_t mmap_threshold_bytes) {
    if (mallopt(M_MMAP_THRESHOLD, static_cast<int>(mmap_threshold_bytes)) == 0)
        harness::skip_test("malloc is not glibc's");
    // Earlier calls of free() may have raised this threshold.
    CHECK_EQ(mallopt(M_TRIM_THRESHOLD, 128 * kib), 1);
    // Freed below, so that the library allocates from it and `block` stays at the top of the heap.
    void* volatile spare = std::malloc(mib);
    auto* block = static_cast<std::uint8_t*>(std::malloc(4 * mib));
    std::free(spare);
    const std::size_t offset = 2 * mib - reinterpret_cast<std::uintptr_t>(block) % (64 * kib);
    *reinterpret_cast<void**>(block + offset - sizeof(void*)) = block;
    return make_span(block + offset, region_bytes);
}

void* get_block(Span region) {
    return *reinterpret_cast<void**>(region.bytes - sizeof(void*));
}

struct Change {
    const char* name;
    Span (*allocate)();
    void (*apply)(Span region);
    bool leaves_hole = true;
};

constexpr Change changes[] = {
    {"munmap", allocate_mapping, [](Span range) { CHECK_OK(munmap(range.bytes, range.size)); }},
    {"MAP_FIXED", allocate_mapping, [](Span range) { map_pages(range.size, range.bytes); }},
    {"mremap", allocate_mapping,
     [](Span range) {
         CHECK_OK(mremap(range.bytes, range.size, range.size, MREMAP_MAYMOVE | MREMAP_FIXED,
                         map_pages(range.size).bytes));
     }},
    {"mremap onto it", allocate_mapping,
     [](Span range) {
         CHECK_OK(mremap(map_pages(range.size).bytes, range.size, range.size,
                         MREMAP_MAYMOVE | MREMAP_FIXED, range.bytes));
     }},
    {"shmdt", attach_segment, [](Span range) { CHECK_OK(shmdt(range.bytes)); }},
    {"mprotect", allocate_mapping,
     [](Span range) { CHECK_OK(mprotect(range.bytes, range.size, PROT_NONE)); }, false},
};

constexpr Change heap_changes[] = {
    {"free of a mapped block", [] { return allocate_block(128 * kib); },
     [](Span range) { std::free(get_block(range)); }},
    {"realloc of a mapped block", [] { return allocate_block(128 * kib); },
     [](Span range) { std::free(std::realloc(get_block(range), mib)); }},
    {"free that trims the heap", [] { return allocate_block(32 * mib); },
     [](Span range) { std::free(get_block(range)); }},
};

// Maps anonymous memory at `hole` without replacing a mapping. Returns false if the range is in
// use.
bool fill_hole(Span hole) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    return mmap(hole.bytes, hole.size, read_write, flags, -1, 0) == hole.bytes;
}

Span register_and_change(Endpoint& side, const Change& change, bool reuses_address) {
    const Span region = side.register_memory(change.allocate());
    region.fill_pattern(old_pattern);
    side.qp.post_recv(region);
    change.apply(region);
    if (reuses_address) {
        fill_hole(region);
        region.fill_pattern(new_pattern);
    }
    return region;
}

WorkRequest make_request(ibv_wr_opcode opcode, Span local, Span remote) {
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        return make_fetch_add(local.get_word(), remote.get_word(), 1);
    return WorkRequest(opcode, remote).add_sge(local);
}

constexpr std::pair<ibv_wr_opcode, std::size_t> operations[] = {{IBV_WR_RDMA_WRITE, 40 * kib},
                                                                {IBV_WR_RDMA_READ, 40 * kib},
                                                                {IBV_WR_SEND, 8},
                                                                {IBV_WR_SEND, 40 * kib},
                                                                {IBV_WR_ATOMIC_FETCH_AND_ADD, 8}};

void expect_remote_protection(const Change& change, bool reuses_address) {
    for (const auto& [opcode, size] : operations) {
        const ScopedTrace trace("%s, opcode %d, %zu bytes", change.name, opcode, size);
        auto [remote, local] = EndpointPair();
        expect_traffic_succeeds(local, remote);
        const Span region = remote.run_task([=](Endpoint& endpoint) {
            return register_and_change(endpoint, change, reuses_address);
        });
        const Span buffer = local.memory.first(size);
        local.qp.post(make_request(opcode, buffer, region));
        const ibv_wc_status status = local.cq.wait_for_completion().status;
        if (opcode == IBV_WR_SEND) {
            CHECK(status == IBV_WC_SUCCESS || status == IBV_WC_REM_OP_ERR);
            remote.expect_completion(0, status == IBV_WC_SUCCESS ? status : IBV_WC_LOC_PROT_ERR);
        } else if (status != IBV_WC_SUCCESS) {
            CHECK_EQ(status, IBV_WC_REM_ACCESS_ERR);
        } else if (opcode != IBV_WR_RDMA_WRITE) {
            buffer.expect_pattern(old_pattern);
        }
        if (reuses_address) remote.expect_pattern(region, new_pattern);
    }
}

void expect_local_protection(const Change& change, bool reuses_address) {
    for (const auto& [opcode, size] : operations) {
        const ScopedTrace trace("%s, opcode %d, %zu bytes", change.name, opcode, size);
        auto [remote, local] = EndpointPair();
        local.qp.post_recv(local.memory);
        const Span target = local.memory;
        remote.run_task([=](Endpoint& endpoint) {
            const Span region = register_and_change(endpoint, change, reuses_address);
            endpoint.qp.post_and_wait(make_request(opcode, region.first(size), target),
                                      IBV_WC_LOC_PROT_ERR);
            if (reuses_address) region.expect_pattern(new_pattern);
        });
        local.memory.expect_poison();
    }
}

void expect_protection(std::span<const Change> list, void (*check)(const Change&, bool)) {
    skip_unless_pinbell(adapter_pins_reason);
    for (const Change& change : list) {
        // Forks, because each --apart pair nests namespaces, and the kernel's limit is 32 levels.
        harness::Peer([&](harness::PeerSocket&) {
            check(change, false);
            if (change.leaves_hole) check(change, true);
        }).join();
    }
}

TEST(mapping_changes, responder_memory_is_protected) {
    expect_protection(changes, expect_remote_protection);
}

TEST(mapping_changes, requester_memory_is_protected) {
    expect_protection(changes, expect_local_protection);
}

TEST(mapping_changes, responder_memory_is_protected_after_free) {
    expect_protection(heap_changes, expect_remote_protection);
}

TEST(mapping_changes, requester_memory_is_protected_after_free) {
    expect_protection(heap_changes, expect_local_protection);
}

// A registration cache merges neighbours into one region, and uses its key after one is unmapped.
TEST(mapping_changes, partial_munmap_leaves_remaining_pages_usable) {
    constexpr std::size_t part_bytes = 64 * kib;
    auto [remote, local] = EndpointPair();
    const Span region = local.register_memory(map_pages(4 * part_bytes));
    CHECK_OK(munmap(region.get_slot(0, part_bytes).bytes, part_bytes));
    CHECK_OK(munmap(region.get_slot(2, part_bytes).bytes, part_bytes));
    for (const std::size_t index : {1, 3}) {
        const Span part = region.get_slot(index, part_bytes).first(4 * kib);
        expect_access_allowed(remote, part);
        part.fill_pattern(index);
        local.qp.post_and_wait(make_rdma_write(part, remote.memory));
        remote.expect_pattern(remote.memory.first(part.size), index);
    }
}

TEST(mapping_changes, write_protection_allows_reads_and_is_reversible) {
    skip_unless_pinbell(adapter_pins_reason);
    if (is_linux_older_than(5, 19) && access("/dev/pinbell", F_OK) == 0)
        harness::skip_test("this kernel copies a pinned page that is written after mprotect()");
    auto [remote, local] = EndpointPair();
    const Span region = local.register_memory(map_pages(64 * kib));
    region.fill_pattern(old_pattern);
    CHECK_OK(mprotect(region.bytes, region.size, PROT_READ));
    local.qp.post_and_wait(make_rdma_write(region, remote.memory));
    remote.expect_pattern(remote.memory, old_pattern);
    CHECK_OK(mprotect(region.bytes, region.size, read_write));
    region.fill_poison();
    expect_access_allowed(remote, region);
    CHECK_OK(mprotect(region.bytes, region.size, PROT_READ));
    local.qp.post_and_wait(make_rdma_read(region, remote.memory), IBV_WC_LOC_PROT_ERR);
}

TEST(mapping_changes, failed_system_call_leaves_mr_usable) {
    auto [remote, local] = EndpointPair();
    const Span region = local.register_memory(map_pages(64 * kib));
    CHECK_FAILS(
        mremap(map_pages(region.size).bytes, region.size, region.size, MREMAP_FIXED, region.bytes),
        EINVAL);
    CHECK_FAILS(munmap(region.bytes + 1, region.size), EINVAL);
    region.fill_poison();
    local.qp.post_and_wait(make_rdma_write(region, remote.memory));
    expect_access_allowed(remote, region);
}

TEST(mapping_changes, new_mr_at_same_address_is_unaffected) {
    auto [remote, local] = EndpointPair();
    const Span old_region = local.register_memory(map_pages(64 * kib));
    const Span new_region = local.register_memory(map_pages(old_region.size, old_region.bytes));
    new_region.fill_poison();
    expect_access_allowed(remote, new_region);
}

TEST(mapping_changes, remap_applies_to_mw_bound_before_or_after) {
    skip_unless_pinbell(adapter_pins_reason);
    for (const bool binds_first : {true, false}) {
        auto [remote, local] = EndpointPair();
        const Span region =
            local.register_memory(map_pages(64 * kib), all_access | IBV_ACCESS_MW_BIND);
        Window window = local.create_window(IBV_MW_TYPE_2);
        if (!binds_first) map_pages(region.size, region.bytes);
        const Span mw_range = window.bind(local.qp, region);
        if (binds_first) map_pages(region.size, region.bytes);
        region.fill_pattern(new_pattern);
        remote.run_task([=](Endpoint& endpoint) {
            endpoint.qp.post(make_rdma_write(endpoint.memory, mw_range));
            const ibv_wc_status status = endpoint.cq.wait_for_completion().status;
            CHECK(status == IBV_WC_SUCCESS || status == IBV_WC_REM_ACCESS_ERR);
        });
        region.expect_pattern(new_pattern);
    }
}

TEST(mapping_changes, remap_stops_concurrent_writer) {
    skip_unless_pinbell(adapter_pins_reason);
    for (int round = 0; round < 10; ++round) {
        auto [remote, local] = EndpointPair(streaming_config);
        const Span region = local.register_memory(map_pages(mib));
        region.fill_poison();
        start_writing(remote, region);
        const auto* replacement = map_pages(region.size, region.bytes).bytes;
        harness::sleep_ms(2);
        remote.process.kill();
        CHECK(std::all_of(replacement, replacement + mib, [](auto byte) { return byte == 0; }));
    }
}

TEST(mapping_changes, read_response_to_remapped_buffer_is_dropped) {
    skip_unless_pinbell(adapter_pins_reason);
    auto [remote, local] = EndpointPair();
    expect_traffic_succeeds(local, remote);
    const Span region = local.register_memory(map_pages(64 * kib));
    remote.process.stop();  // blocks the assisted path
    local.qp.post(make_rdma_read(region.first(kib), remote.memory));
    map_pages(region.size, region.bytes).fill_pattern(new_pattern);
    remote.process.resume();
    const ibv_wc_status status = local.cq.wait_for_completion().status;
    CHECK(status == IBV_WC_SUCCESS || status == IBV_WC_LOC_PROT_ERR);
    region.expect_pattern(new_pattern);
}

// The message stays in the ring, because the receiver does not poll.
void queue_message(Endpoint& local, RemoteEndpoint& remote, Span buffer) {
    local.qp.post_recv(buffer);
    remote.fill_pattern(remote.memory, old_pattern);
    remote.post_and_wait(make_send(remote.memory.first(64))
                             .set_destination(remote.create_destination(local.qp.address)));
}

TEST(mapping_changes, destroy_or_reset_qp_writes_no_recv_buffer) {
    for (const EndpointConfig& config : {EndpointConfig(), uc_config, ud_config}) {
        for (const bool destroys : {true, false}) {
            auto [remote, local] = EndpointPair(config);
            expect_delivery(remote, local);
            harness::sleep_ms(quiet_period_ms);  // until the progress thread sleeps
            queue_message(local, remote, local.memory);
            harness::sleep_ms(quiet_period_ms);  // an adapter has delivered it by then
            local.memory.fill_poison();
            destroys ? local.destroy(local.qp.raw) : local.qp.set_state(IBV_QPS_RESET);
            local.memory.expect_poison();
        }
    }
}

TEST(mapping_changes, queued_message_is_not_written_after_free) {
    auto [remote, local] = EndpointPair();
    expect_delivery(remote, local);
    harness::sleep_ms(quiet_period_ms);
    constexpr std::size_t block_bytes = 900;
    constexpr std::size_t header_bytes = 64;
    const Span block = make_span(std::malloc(block_bytes), block_bytes);
    const Span region = local.register_memory(block.last(block_bytes - header_bytes));
    queue_message(local, remote, region);
    std::free(block.bytes);
    const Span reused = make_span(std::malloc(block_bytes), block_bytes);
    if (reused.address != block.address) harness::skip_test("malloc does not reuse the block");
    reused.fill_poison();
    local.destroy(region.mr);
    local.cq.expect_completion();
    reused.expect_poison();
    std::free(reused.bytes);
}

}  // namespace
}  // namespace sanity
