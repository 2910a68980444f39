// Any memory that a program can address can be registered, and nothing else.
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <uapi/pinbell.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <memory>

#include "verbs/fixture/endpoint.h"

namespace sanity {
namespace {

constexpr int read_write = PROT_READ | PROT_WRITE;

// Before Linux 5.19 the module cannot pin write-protected memory, so another path must be allowed.
void allow_fallback_for_protected_memory() {
    const int node = open(PINBELL_DEVICE_PATH, O_RDWR | O_CLOEXEC);
    if (node < 0) return;
    pinbell_info info{};
    CHECK_OK(ioctl(node, PINBELL_GET_INFO, &info));
    close(node);
    if ((info.features & PINBELL_FEATURE_PROTECTED_PINS) == 0) unsetenv("PINBELL_MODULE");
}

std::size_t pages_to_bytes(std::size_t count) {
    return count * static_cast<std::size_t>(getpagesize());
}

Span map_file(int file, std::size_t size, int sharing, std::size_t offset = 0) {
    return make_span(
        CHECK_OK(mmap(nullptr, size, read_write, sharing, file, static_cast<off_t>(offset))), size);
}

int create_temporary_file(std::size_t size) {
    const std::unique_ptr<FILE, int (*)(FILE*)> stream(CHECK_OK(std::tmpfile()), std::fclose);
    const int file = CHECK_OK(dup(fileno(stream.get())));
    CHECK_OK(ftruncate(file, static_cast<off_t>(size)));
    return file;
}

// Uses `region` as the target and the source of every opcode. Leaves pattern 2 in it.
void exercise_opcodes(EndpointPair& pair, Span region, SourceLocation location = SourceLocation()) {
    const Span remote_buffer = pair.remote.allocate(region.size);
    pair.remote.fill_pattern(remote_buffer, 1);
    pair.remote.post_and_wait(make_rdma_write(remote_buffer, region), location);
    region.expect_pattern(1, location);

    const Span word = region.subspan(-region.address % 8, 8);
    word.store(5);
    pair.remote.post_and_wait(make_fetch_add(remote_buffer.get_word(), word, 1), location);
    CHECK_EQ(word.load(), 6);

    region.fill_pattern(2);
    pair.remote.post_and_wait(make_rdma_read(remote_buffer, region), location);
    region.fill_poison();
    pair.local.qp.post_recv(region);
    pair.remote.post_and_wait(make_send(remote_buffer), location);
    pair.local.cq.expect_completion(0, IBV_WC_SUCCESS, location);
    region.expect_pattern(2, location);

    pair.remote.fill_pattern(remote_buffer, 3);
    pair.local.qp.post_and_wait(make_rdma_write(region, remote_buffer), IBV_WC_SUCCESS, location);
    region.fill_poison();
    pair.local.qp.post_and_wait(make_rdma_read(region, remote_buffer), IBV_WC_SUCCESS, location);
    region.expect_pattern(2, location);
}

// Registers `memory` except `margin` bytes at each end, which must not change.
void exercise_inside(Span memory, std::size_t margin, SourceLocation location = SourceLocation()) {
    EndpointPair pair;
    memory.fill_poison();
    const Span region = pair.local.register_memory(memory.subspan(margin, memory.size - 2 * margin),
                                                   all_access, location);
    exercise_opcodes(pair, region, location);
    memory.expect_pattern_only_in(region, 2, location);
}

TEST(memory, small_static_buffer_is_usable) {
    static std::uint8_t bytes[16 + 2 * 5];
    exercise_inside(make_span(bytes, sizeof bytes), 5);
}

TEST(memory, heap_block_is_usable) {
    void* bytes = CHECK_OK(std::malloc(20'000));
    exercise_inside(make_span(bytes, 20'000), 3);
    std::free(bytes);
}

TEST(memory, stack_buffer_is_usable) {
    std::uint8_t bytes[20'000];
    exercise_inside(make_span(bytes, sizeof bytes), 9);
}

TEST(memory, unaligned_mr_boundaries_are_exact) {
    EndpointPair pair;
    const Span memory = pair.local.map_memory(pages_to_bytes(5));
    for (const std::size_t start :
         {pages_to_bytes(1) - 1, pages_to_bytes(1), pages_to_bytes(1) + 1, pages_to_bytes(2) - 8}) {
        for (const std::size_t size :
             {16UL, pages_to_bytes(1), pages_to_bytes(2) + 1, pages_to_bytes(4) - start}) {
            const ScopedTrace trace("%zu bytes from offset %zu", size, start);
            const Span region = pair.local.register_memory(memory.subspan(start, size));
            exercise_opcodes(pair, region);
            memory.expect_pattern_only_in(region, 2);
            memory.fill_poison();
        }
    }
}

TEST(memory, untouched_pages_are_usable) {
    EndpointPair pair;
    exercise_opcodes(pair, pair.local.register_memory(
                               map_file(-1, pages_to_bytes(20), MAP_PRIVATE | MAP_ANONYMOUS)));
}

TEST(memory, shared_anonymous_mapping_is_usable) {
    exercise_inside(map_file(-1, pages_to_bytes(5), MAP_SHARED | MAP_ANONYMOUS), 1);
}

TEST(memory, shared_file_mapping_writes_through) {
    const int file = create_temporary_file(pages_to_bytes(7));
    const Span memory = map_file(file, pages_to_bytes(5), MAP_SHARED, pages_to_bytes(2));
    exercise_inside(memory, 0);
    map_file(file, pages_to_bytes(7), MAP_SHARED).last(memory.size).expect_pattern(2);
}

TEST(memory, private_file_mapping_does_not_modify_file) {
    for (const int file :
         {create_temporary_file(0), CHECK_OK(memfd_create("private", MFD_CLOEXEC))}) {
        CHECK_OK(ftruncate(file, static_cast<off_t>(pages_to_bytes(5))));
        const Span contents = map_file(file, pages_to_bytes(5), MAP_SHARED);
        contents.fill_poison();
        EndpointPair pair;
        exercise_opcodes(
            pair, pair.local.register_memory(map_file(file, pages_to_bytes(5), MAP_PRIVATE)));
        contents.expect_poison();
    }
}

TEST(memory, sealed_memfd_is_usable_at_offset_privately_and_after_close) {
    EndpointPair pair;
    const int file = create_sealed_memfd(pages_to_bytes(8));
    const Span whole = map_file(file, pages_to_bytes(8), MAP_SHARED);
    whole.fill_poison();
    exercise_opcodes(pair,
                     pair.local.register_memory(map_file(file, pages_to_bytes(8), MAP_PRIVATE)));
    whole.expect_poison();
    exercise_opcodes(pair, pair.local.register_memory(
                               map_file(file, pages_to_bytes(3), MAP_SHARED, pages_to_bytes(2))));
    whole.expect_pattern_only_in(whole.subspan(pages_to_bytes(2), pages_to_bytes(3)), 2);
    close(file);
    exercise_opcodes(pair, pair.local.register_memory(whole));
}

TEST(memory, system_v_segment_is_usable) {
    const int segment = CHECK_OK(shmget(IPC_PRIVATE, pages_to_bytes(5), 0600));
    void* bytes = shmat(segment, nullptr, 0);
    CHECK_OK(shmctl(segment, IPC_RMID, nullptr));
    exercise_inside(make_span(CHECK_OK(bytes), pages_to_bytes(5)), 1);
}

TEST(memory, mr_may_span_mappings_of_different_types) {
    const Span memory =
        map_file(create_sealed_memfd(pages_to_bytes(6)), pages_to_bytes(6), MAP_SHARED);
    CHECK_OK(mmap(memory.bytes + pages_to_bytes(2), pages_to_bytes(2), read_write,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    exercise_inside(memory, 1);
}

TEST(memory, read_only_pages_are_usable_as_source) {
    if (settings.memory == MemoryKind::memfd) {
        skip_on_soft_roce("Linux 6.1 cannot pin a read-only shared mapping for Soft-RoCE");
    }
    allow_fallback_for_protected_memory();
    auto [remote, local] = EndpointPair();
    const Span memory = local.map_memory(pages_to_bytes(1) + 40 * kib);
    memory.fill_pattern(0);
    CHECK_OK(mprotect(memory.bytes, memory.size, PROT_READ));
    const Span source = local.register_memory(memory, IBV_ACCESS_REMOTE_READ).subspan(1, 40 * kib);
    remote.post_and_wait(make_rdma_read(remote.memory.first(source.size), source));
    remote.expect_pattern(remote.memory.first(source.size), 1);
    local.qp.post_and_wait(make_rdma_write(source, remote.memory.last(source.size)));
    remote.expect_pattern(remote.memory.last(source.size), 1);
}

TEST(memory, read_observes_stores_made_after_registration) {
    auto [remote, local] = EndpointPair();
    const Span source = local.register_memory(map_file(-1, 16 * kib, MAP_PRIVATE | MAP_ANONYMOUS),
                                              IBV_ACCESS_REMOTE_READ);
    for (std::size_t pattern = 0; pattern < 2; ++pattern) {
        source.fill_pattern(pattern);
        remote.post_and_wait(make_rdma_read(remote.memory.first(source.size), source));
        remote.expect_pattern(remote.memory.first(source.size), pattern);
    }
}

TEST(memory, overlapping_mrs_are_independent) {
    EndpointPair pair;
    const Span memory = pair.local.map_memory(pages_to_bytes(6));
    const Span lower = pair.local.register_memory(memory.first(pages_to_bytes(4) + 1));
    const Span upper = pair.local.register_memory(memory.last(pages_to_bytes(4) + 1));
    const Span duplicate = pair.local.register_memory(upper);
    exercise_opcodes(pair, lower);
    exercise_opcodes(pair, upper);
    pair.local.destroy(lower.mr);
    pair.local.destroy(upper.mr);
    exercise_opcodes(pair, duplicate);
}

TEST(memory, reregistered_address_refers_to_new_pages) {
    EndpointPair pair;
    const Span memory = pair.local.map_memory(pages_to_bytes(4));
    for (int round = 0; round < 3; ++round) {
        const Span region = pair.local.register_memory(memory);
        exercise_opcodes(pair, region);
        pair.local.destroy(region.mr);
        const int file = create_sealed_memfd(memory.size);
        CHECK_OK(mmap(memory.bytes, memory.size, read_write, MAP_SHARED | MAP_FIXED, file, 0));
    }
}

TEST(memory, iova_replaces_virtual_address_on_both_sides) {
    EndpointPair pair;
    const Span memory = pair.local.map_memory(pages_to_bytes(5));
    exercise_opcodes(pair, pair.local.register_at_iova(memory, 0));
    exercise_opcodes(pair, pair.local.register_at_iova(memory.subspan(72, pages_to_bytes(3)),
                                                       0xfff0'0000'0000'0000 + 72));
}

TEST(memory, virtual_address_of_iova_mr_is_denied) {
    auto [remote, local] = EndpointPair();
    const Span region = remote.run_task([](Endpoint& endpoint) {
        ibv_mr* shifted =
            CHECK_OK((ibv_reg_mr_iova)(endpoint.pd, endpoint.memory.bytes, 64, mib, all_access));
        return Span{endpoint.memory.bytes, 64, mib, shifted->lkey, shifted->rkey, shifted};
    });
    local.qp.post_and_wait(make_rdma_write(local.memory.get_word(), region));
    local.qp.post_and_wait(
        make_rdma_write(local.memory.get_word(), remote.memory.with_key(region.rkey)),
        IBV_WC_REM_ACCESS_ERR);
    remote.run_task([=](Endpoint&) { CHECK_EQ(ibv_dereg_mr(region.mr), 0); });
}

TEST(memory, optional_access_flags_are_accepted) {
    EndpointPair pair;
    const Span memory = pair.local.memory;
    ibv_mr* region = CHECK_OK(ibv_reg_mr(pair.local.pd, memory.bytes, memory.size,
                                         all_access | IBV_ACCESS_RELAXED_ORDERING));
    pair.remote.post_and_wait(make_rdma_write(pair.remote.memory, memory.with_key(region->rkey)));
    CHECK_EQ(ibv_dereg_mr(region), 0);
}

TEST(registration, unmapped_memory_returns_efault) {
    Device device;
    const Span memory = device.map_memory(pages_to_bytes(3));
    CHECK_OK(munmap(memory.bytes + pages_to_bytes(1), pages_to_bytes(1)));
    CHECK_FAILS(ibv_reg_mr(device.pd, memory.bytes, pages_to_bytes(1) + 1, 0), EFAULT);
    CHECK_FAILS(ibv_reg_mr(device.pd, memory.bytes, pages_to_bytes(3), all_access), EFAULT);
    CHECK_FAILS(ibv_reg_mr(device.pd, nullptr, 64, all_access), EFAULT);
}

TEST(registration, inaccessible_memory_returns_efault) {
    Device device;
    const Span memory = device.map_memory(pages_to_bytes(3));
    CHECK_OK(mprotect(memory.bytes + pages_to_bytes(2), pages_to_bytes(1), PROT_NONE));
    CHECK_FAILS(ibv_reg_mr(device.pd, memory.bytes, memory.size, all_access), EFAULT);
    skip_on_soft_roce("Linux 6.1 pins PROT_NONE pages for reading with FOLL_FORCE");
    CHECK_FAILS(ibv_reg_mr(device.pd, memory.bytes, memory.size, 0), EFAULT);
}

TEST(registration, local_write_on_read_only_memory_returns_efault) {
    Device device;
    const Span memory = device.map_memory(pages_to_bytes(3));
    CHECK_OK(mprotect(memory.bytes + pages_to_bytes(1), pages_to_bytes(1), PROT_READ));
    CHECK_FAILS(ibv_reg_mr(device.pd, memory.bytes, memory.size, IBV_ACCESS_LOCAL_WRITE), EFAULT);
}

TEST(registration, wrapping_range_is_rejected) {
    Device device;
    CHECK_EQ(ibv_reg_mr(device.pd, device.map_memory(pages_to_bytes(1)).bytes, SIZE_MAX - 100, 0),
             nullptr);
}

TEST(registration, remote_write_or_atomic_requires_local_write) {
    Device device;
    const Span memory = device.map_memory(pages_to_bytes(1));
    CHECK_FAILS(ibv_reg_mr(device.pd, memory.bytes, 64, IBV_ACCESS_REMOTE_WRITE), EINVAL);
    CHECK_FAILS(ibv_reg_mr(device.pd, memory.bytes, 64, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
}

TEST(registration, reg_and_dereg_preserve_contents) {
    Device device;
    const Span memory = device.map_memory(pages_to_bytes(3));
    memory.fill_pattern(0);
    const Span region = device.register_memory(memory);
    memory.expect_pattern(0);
    device.destroy(region.mr);
    memory.expect_pattern(0);
}

}  // namespace
}  // namespace sanity
