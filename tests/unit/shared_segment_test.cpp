#include "link/shared_segment.hpp"

#include <gtest/gtest.h>

#include <array>
#include <set>
#include <thread>

#include "link/access.hpp"
#include "link/remote_endpoint.hpp"

using namespace pinbell::link;
namespace os = pinbell::os;

namespace {

constexpr Region region{.domain = 1, .access = IBV_ACCESS_REMOTE_READ, .iova = 4096, .length = 100};

}  // namespace

TEST(SharedSegment, ReusesEntriesButNeverKeys) {
    SharedSegment segment;
    std::set<uint32_t> keys{0};
    for (int i = 0; i < 20'000; ++i) {
        const uint32_t key = segment.allocate_key();
        segment.get_key_entry(key).region = region;
        segment.publish_key(key);
        ASSERT_TRUE(keys.insert(key).second);
        segment.revoke_remote_key(key);
        segment.revoke_local_key(key);
        segment.free_key(key);
    }
    EXPECT_LE(*keys.rbegin() >> generation_bits, 5U);
}

TEST(SharedSegment, WindowKeysDoNotCollideWithOtherKeys) {
    SharedSegment segment;
    std::set<uint32_t> keys{0};
    for (int i = 0; i < 100; ++i) {
        const uint32_t first = segment.allocate_window_keys();
        for (uint32_t tag = 0; tag <= window_tag_mask; ++tag)
            ASSERT_TRUE(keys.insert(first | tag).second);
        segment.free_key(first | window_tag_mask);
        const uint32_t key = segment.allocate_key();
        ASSERT_TRUE(keys.insert(key).second);
        segment.free_key(key);
    }
}

TEST(SharedSegment, LkeyStaysValidAfterRkeyIsRevoked) {
    SharedSegment segment;
    const AccessRequest access{1, segment.allocate_key(), 0, 4096, 100};
    segment.get_key_entry(access.key).region = region;
    segment.publish_key(access.key);
    Region copy{};
    std::byte* address = nullptr;
    EXPECT_EQ(check_remote_access(segment.get_layout(), access, copy), AccessError::none);
    segment.revoke_remote_key(access.key);
    EXPECT_EQ(check_remote_access(segment.get_layout(), access, copy), AccessError::invalid_key);
    EXPECT_EQ(check_local_access(segment.get_layout(), access, address), AccessError::none);
    segment.revoke_local_key(access.key);
    EXPECT_EQ(check_local_access(segment.get_layout(), access, address), AccessError::invalid_key);
}

TEST(SharedSegment, BoundsDoNotWrap) {
    const auto check_bounds = [](uint64_t iova, uint64_t length) {
        return check_region_access(region, {1, 0, 0, iova, length});
    };
    EXPECT_EQ(check_bounds(4195, 1), AccessError::none);
    EXPECT_EQ(check_bounds(4195, 2), AccessError::out_of_bounds);
    EXPECT_EQ(check_bounds(4095, 1), AccessError::out_of_bounds);
    EXPECT_EQ(check_bounds(4097, UINT64_MAX), AccessError::out_of_bounds);
    EXPECT_EQ(check_bounds(UINT64_MAX, 4098), AccessError::out_of_bounds);
}

TEST(SharedSegment, CannotBeMappedWritableByPeer) {
    const SharedSegment segment;
    EXPECT_NO_THROW(
        os::map_sealed_file(segment.get_file(), sizeof(SegmentLayout), os::Protection::read));
    EXPECT_THROW(
        os::map_sealed_file(segment.get_file(), sizeof(SegmentLayout), os::Protection::read_write),
        os::Error);
}

TEST(SharedSegment, RejectsEndpointWithRecvRingOutsideHeap) {
    SharedSegment segment;
    const auto is_found = [&](RecvWqeRing ring) {
        segment.open_endpoint(5, {.peer_qp_number = 6, .type = IBV_QPT_RC, .recv_ring = ring});
        return RemoteEndpoint::find_open(segment.get_layout(), 5, 6, 0, IBV_QPT_RC).has_value();
    };
    EXPECT_TRUE(is_found({0, 15, 1}));
    EXPECT_FALSE(is_found({receive_heap_bytes - 32, 15, 1}));
    EXPECT_FALSE(is_found({0, UINT32_MAX, 1}));
    EXPECT_FALSE(is_found({0, 15, max_sge + 1}));
}

TEST(SharedSegment, KernelMarksLivenessFutexOnThreadExit) {
    SharedSegment segment;
    os::LivenessFutex& liveness = segment.get_layout().liveness;
    // The owner outlives the thread and is never destroyed, as when a process is killed.
    alignas(os::LivenessFutex::Owner) static std::array<std::byte, sizeof(os::LivenessFutex::Owner)>
        storage;
    std::thread([&] {
        new (storage.data()) os::LivenessFutex::Owner(liveness);
        EXPECT_TRUE(liveness.is_owner_alive());
    }).join();
    EXPECT_FALSE(liveness.is_owner_alive());
}
