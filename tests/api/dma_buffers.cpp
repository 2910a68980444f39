// dma-buf registration. The VM exports the buffers from udmabuf and a DMA heap.
#include <fcntl.h>
#include <linux/dma-buf.h>
#include <linux/dma-heap.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/udmabuf.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <numeric>

#include "api/fixture.h"

namespace {

// The value of `*watched` at the library's last DMA_BUF_SYNC_START and DMA_BUF_SYNC_END.
struct {
    const volatile std::uint64_t* watched = nullptr;
    std::atomic<std::uint64_t> at_start{0};
    std::atomic<std::uint64_t> at_end{0};
    std::atomic<int> start_count{0};
    std::atomic<int> end_count{0};
} sync_log;

}  // namespace

extern "C" int ioctl(int descriptor, unsigned long request, void* argument) {
    if (request == DMA_BUF_IOCTL_SYNC && sync_log.watched) {
        const bool is_end = (static_cast<dma_buf_sync*>(argument)->flags & DMA_BUF_SYNC_END) != 0;
        (is_end ? sync_log.at_end : sync_log.at_start) = *sync_log.watched;
        ++(is_end ? sync_log.end_count : sync_log.start_count);
    }
    return static_cast<int>(syscall(SYS_ioctl, descriptor, request, argument));
}

namespace api {
namespace {

constexpr std::size_t buffer_bytes = Side::word_count * sizeof(std::uint64_t);

int open_exporter(const char* path) {
    const int exporter = open(path, O_RDWR);
    if (exporter < 0) harness::skip_test("the dma-buf exporter is missing or not accessible");
    return exporter;
}

int create_udmabuf() {
    const int exporter = open_exporter("/dev/udmabuf");
    const int file = CHECK_OK(memfd_create("test", MFD_ALLOW_SEALING));
    CHECK_OK(ftruncate(file, buffer_bytes));
    CHECK_OK(fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK));
    udmabuf_create request{.memfd = static_cast<std::uint32_t>(file), .size = buffer_bytes};
    return CHECK_OK(ioctl(exporter, UDMABUF_CREATE, &request));
}

int allocate_from_heap(std::uint32_t mode = O_RDWR) {
    dma_heap_allocation_data request{.len = buffer_bytes, .fd_flags = mode};
    CHECK_OK(ioctl(open_exporter("/dev/dma_heap/system"), DMA_HEAP_IOCTL_ALLOC, &request));
    return static_cast<int>(request.fd);
}

std::uint64_t* map_buffer(int buffer) {
    return static_cast<std::uint64_t*>(
        CHECK_OK(mmap(nullptr, buffer_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, buffer, 0)));
}

int try_register(Side& side, int buffer, std::uint64_t offset = 0,
                 std::size_t length = buffer_bytes) {
    return pinbell_register_dmabuf(side.device, buffer, offset, length, all_access, &side.region);
}

// Registers `buffer` from offset 16 as the local region, and returns that offset's mapping.
std::uint64_t* register_as_local_region(Pair& pair, int buffer) {
    skip_unless_pinbell("Soft-RoCE does not support dma-buf");
    std::uint64_t* words = map_buffer(buffer);
    expect_ok(try_register(pair.local, buffer, 16, buffer_bytes - 16));
    CHECK_OK(close(buffer));
    CHECK_EQ(pair.local.region.address, 16);
    pair.run_remote(
        [](Side& remote, std::uint64_t rkey) {
            return remote.remote_region = {16, 0, 0, static_cast<std::uint32_t>(rkey)}, rkey;
        },
        pair.local.region.rkey);
    return words + 2;
}

std::uint64_t post_from_remote(Side& remote, std::uint64_t opcode) {
    const bool is_atomic = opcode > IBV_WR_RDMA_READ;
    Request request =
        remote.make_request(static_cast<ibv_wr_opcode>(opcode), 0, is_atomic ? 1 : 10'000);
    if (is_atomic) request.wr.wr.atomic.compare_add = 5;
    remote.post_and_wait(request);
    return remote.words[is_atomic ? 0 : 9999];
}

void expect_all_opcodes_work(int buffer) {
    Pair pair;
    Side& local = pair.local;
    std::uint64_t* words = register_as_local_region(pair, buffer);
    std::iota(words, words + 10'000, 1000);
    local.post_and_wait(local.make_request(IBV_WR_RDMA_WRITE, 0, 10'000));
    CHECK_EQ(pair.read_remote_word(9999), 10'999);
    words[9999] = 0;
    local.post_and_wait(local.make_request(IBV_WR_RDMA_READ, 9999));
    CHECK_EQ(words[9999], 10'999);

    words[9999] = 0;
    pair.run_remote(post_from_remote, IBV_WR_RDMA_WRITE);
    CHECK_EQ(words[9999], 10'999);
    words[9999] = 7;
    CHECK_EQ(pair.run_remote(post_from_remote, IBV_WR_RDMA_READ), 7);
    CHECK_EQ(pair.run_remote(post_from_remote, IBV_WR_ATOMIC_FETCH_AND_ADD), 1000);
    CHECK_EQ(words[0], 1005);
    local.post_receive(1);
    pair.send_from_remote(42);
    local.expect_completion(1);
    CHECK_EQ(words[1], 42);

    const std::size_t before = count_descriptors();
    expect_ok(pinbell_deregister(local.device, local.region.lkey));
    CHECK_EQ(count_descriptors(), before - 1);
}

TEST(dma_buffers, udmabuf_supports_all_opcodes) {
    expect_all_opcodes_work(create_udmabuf());
}

TEST(dma_buffers, dma_heap_supports_all_opcodes) {
    expect_all_opcodes_work(allocate_from_heap());
}

TEST(dma_buffers, each_access_is_bracketed_by_sync_ioctls) {
    Pair pair;
    std::uint64_t* words = register_as_local_region(pair, create_udmabuf());
    sync_log.watched = words;
    const auto expect_synced_values = [](std::uint64_t before, std::uint64_t after,
                                         SourceLocation location = SourceLocation()) {
        const ScopedTrace note("line %u", location.line());
        CHECK(sync_log.start_count > 0 &&
              sync_log.start_count.exchange(0) == sync_log.end_count.exchange(0));
        CHECK(sync_log.at_start == before && sync_log.at_end == after);
    };
    words[0] = 1;
    pair.local.post_and_wait(pair.local.make_request(IBV_WR_RDMA_WRITE, 0));
    expect_synced_values(1, 1);
    words[0] = 2;
    pair.local.post_and_wait(pair.local.make_request(IBV_WR_RDMA_READ, 0));
    expect_synced_values(2, 1);
    pair.run_remote(post_from_remote, IBV_WR_ATOMIC_FETCH_AND_ADD);
    expect_synced_values(1, 6);
    pair.local.post_receive(0);
    pair.send_from_remote(42);
    pair.local.expect_completion(0);
    expect_synced_values(6, 42);
}

TEST(dma_buffers, registration_rejects_out_of_bounds_range) {
    Side side;
    const int buffer = create_udmabuf();
    if (!is_pinbell_device())
        return expect_error(try_register(side, buffer), EOPNOTSUPP, "cannot register");
    expect_error(try_register(side, buffer, 1), EINVAL, "do not lie within");
    expect_error(try_register(side, buffer, UINT64_MAX, 2), EINVAL, "do not lie within");
}

TEST(dma_buffers, read_only_buffer_rejects_write_access) {
    skip_unless_pinbell("Soft-RoCE does not support dma-buf");
    Side side;
    const int buffer = allocate_from_heap(O_RDONLY);
    expect_error(try_register(side, buffer), EINVAL, "exported read-only");
    expect_ok(
        pinbell_register_dmabuf(side.device, buffer, 0, 8, IBV_ACCESS_REMOTE_READ, &side.region));
}

TEST(dma_buffers, registration_reports_unmappable_buffer) {
    skip_unless_pinbell("Soft-RoCE does not support dma-buf");
    Side side;
    const int buffer = create_udmabuf();
    // No exporter here rejects mmap, so seccomp returns a discrete GPU driver's ENOTSUPP.
    sock_filter program[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                             BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 0, 1),
                             BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 524),
                             BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const sock_fprog filter{std::size(program), program};
    CHECK_OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK_OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
    expect_error(try_register(side, buffer), EOPNOTSUPP, "exporter does not let the CPU map it");
}

TEST(device_memory, registration_rejects_other_descriptors) {
    skip_unless_pinbell("Soft-RoCE does not support dma-buf");
    Side side;
    for (const int descriptor : {-1, CHECK_OK(memfd_create("test", 0))})
        expect_error(try_register(side, descriptor), EINVAL, "is not a dma-buf");
}

TEST(device_memory, prot_none_pointer_error_suggests_dma_buf) {
    skip_unless_pinbell("other devices report no cause");
    Side side;
    // A GPU pointer is a PROT_NONE reservation in the CPU's address space.
    void* reserved =
        CHECK_OK(mmap(nullptr, buffer_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    expect_error(pinbell_register(side.device, reserved, buffer_bytes, all_access, &side.region),
                 EINVAL, "through its dma-buf");
}

TEST(dma_buffers, dma_heap_pointer_error_suggests_dma_buf) {
    skip_unless_pinbell("other devices report no cause");
    Side side;
    expect_error(pinbell_register(side.device, map_buffer(allocate_from_heap()), buffer_bytes,
                                  all_access, &side.region),
                 EINVAL, "through its dma-buf");
}

}  // namespace
}  // namespace api
