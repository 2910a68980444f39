// Registered memory is unmapped. Without the preload, userfaultfd reports that.
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "api/fixture.h"

namespace api {
namespace {

constexpr std::size_t region_bytes = 64 * 1024;
constexpr std::size_t region_words = region_bytes / sizeof(std::uint64_t);

void require_userfaultfd() {
    constexpr int user_mode_only = 1;
    long descriptor = syscall(SYS_userfaultfd, user_mode_only);
    if (descriptor < 0) descriptor = syscall(SYS_userfaultfd, 0);
    if (descriptor < 0) harness::skip_test("userfaultfd is forbidden");
    CHECK_OK(close(static_cast<int>(descriptor)));
}

std::uint64_t* map_pages(void* address, int placement) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | placement;
    return static_cast<std::uint64_t*>(
        CHECK_OK(mmap(address, region_bytes, PROT_READ | PROT_WRITE, flags, -1, 0)));
}

// Registers `side.remote_region`, then maps zeroed pages over it. Returns the rkey.
std::uint64_t register_and_replace(Side& side, std::uint64_t unmaps_first) {
    void* memory = map_pages(nullptr, 0);
    expect_ok(pinbell_register(side.device, memory, region_bytes, all_access, &side.remote_region));
    if (unmaps_first != 0) CHECK_OK(munmap(memory, region_bytes));
    map_pages(memory, MAP_FIXED);
    harness::sleep_ms(quiet_period_ms);  // userfaultfd reports the change after it takes effect
    return side.remote_region.rkey;
}

std::uint64_t count_nonzero_words(Side& side, std::uint64_t) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto* words = reinterpret_cast<const std::uint64_t*>(side.remote_region.address);
    return std::count_if(words, words + region_words, [](auto word) { return word != 0; });
}

TEST(unmapping, remote_write_does_not_reach_new_mapping) {
    require_userfaultfd();
    for (const bool unmaps_first : {false, true}) {
        Pair pair;
        Side& local = pair.local;
        local.words[0] = 1;
        local.post_and_wait(local.make_request(IBV_WR_RDMA_WRITE, 0));
        local.remote_region.rkey = pair.run_remote(register_and_replace, unmaps_first);
        local.remote_region.address = pair.run_remote(
            [](Side& remote, std::uint64_t) { return remote.remote_region.address; });
        local.post_send(local.make_request(IBV_WR_RDMA_WRITE, 0));
        ibv_wc completion{};
        CHECK_EQ(pinbell_wait(local.cq, 1, &completion, default_timeout_ms), 1);
        CHECK(completion.status == IBV_WC_SUCCESS || completion.status == IBV_WC_REM_ACCESS_ERR);
        CHECK_EQ(pair.run_remote(count_nonzero_words), 0);
    }
}

TEST(unmapping, read_response_does_not_reach_new_mapping) {
    skip_unless_pinbell("an adapter pins the pages");
    require_userfaultfd();
    for (const bool unmaps_first : {false, true}) {
        Pair pair;
        Side& local = pair.local;
        local.words[0] = 1;
        local.post_and_wait(local.make_request(IBV_WR_RDMA_WRITE, 0));
        Request request = local.make_request(IBV_WR_RDMA_READ, 0);
        register_and_replace(local, unmaps_first);
        request.sge = {local.remote_region.address, sizeof(std::uint64_t),
                       local.remote_region.lkey};
        local.post_and_wait(request, IBV_WC_LOC_PROT_ERR);
        CHECK_EQ(count_nonzero_words(local, 0), 0);
    }
}

}  // namespace
}  // namespace api
