// Which pages a mapping of a grant exposes.
#include "harness/peer.h"
#include "harness/runner.h"
#include "module/support/counters.h"
#include "module/support/driver.h"
#include "module/support/process.h"

TEST(grant_vma, shares_loads_and_stores_with_another_process) {
    harness::Peer peer([](harness::PeerSocket& owner) {
        const Grant grant{Descriptor(owner.receive_descriptor())};
        const Mapping grant_mapping = grant.map(5 * page_bytes, mib);
        CHECK_EQ(grant_mapping.count('a'), mib);
        grant_mapping.fill('b');
    });
    const Domain domain;
    const Mapping memory = make_filled_memory(mib, 'a');
    CHECK_OK(domain.pin(memory, 5 * page_bytes));
    peer.send_descriptor(domain.create_grant().file.get());
    peer.join();
    CHECK_EQ(memory.count('b'), mib);
}

TEST(grant_vma, new_region_replaces_scratch_page) {
    constexpr std::size_t far_offset = std::size_t{1} << 39;
    const Domain domain;
    const Grant grant = domain.create_grant();
    harness::Peer peer([&](harness::PeerSocket& owner) {
        const Mapping grant_mapping = grant.map(0, 2 * far_offset);
        grant_mapping[far_offset] = 's';
        owner.wait_at_barrier();
        owner.wait_at_barrier();
        CHECK_EQ(grant_mapping[far_offset], 'a');
    });
    peer.wait_at_barrier();
    CHECK_OK(domain.pin(make_filled_memory(page_bytes, 'a'), far_offset));
    peer.wait_at_barrier();
}

TEST(grant_vma, maps_only_whole_pages_of_unaligned_region) {
    const Domain domain;
    const Mapping memory = make_filled_memory(4 * page_bytes, 'a');
    CHECK_OK(domain.pin(memory.data() + 1, 4 * page_bytes - 2, 1));
    const Mapping grant_mapping = domain.create_grant().map(0, 5 * page_bytes);
    CHECK_EQ(grant_mapping.count('a'), 2 * page_bytes);
    grant_mapping.fill('b');
    CHECK_EQ(memory.count('b'), 2 * page_bytes);
    CHECK_EQ(memory[page_bytes], 'b');
    CHECK_EQ(memory[3 * page_bytes - 1], 'b');
}

TEST(grant_vma, does_not_map_region_without_whole_page) {
    const Domain domain;
    const Mapping memory = make_filled_memory(2 * page_bytes, 'a');
    CHECK_OK(domain.pin(memory.data(), 16, 0));
    CHECK_OK(domain.pin(memory.data() + 8, page_bytes, page_bytes + 8));
    CHECK_EQ(domain.create_grant().map(0, 3 * page_bytes).count('a'), 0);
}

TEST(grant_vma, never_writes_to_a_read_only_region) {
    const Domain domain;
    const Grant grant = domain.create_grant();
    const Mapping memory = make_filled_memory(page_bytes, 'a');
    CHECK_OK(domain.pin(memory, 0, read_only));

    const Mapping readable = grant.map(0, page_bytes, PROT_READ);
    CHECK_EQ(readable[0], 'a');
    CHECK_FAILS(mprotect(readable.data(), page_bytes, read_write), EACCES);

    const Mapping writable = grant.map(0, page_bytes);
    CHECK_OK(mprotect(writable.data(), page_bytes, PROT_READ));
    CHECK_EQ(writable[0], 0);
    CHECK_OK(mprotect(writable.data(), page_bytes, read_write));
    writable.fill('b');
    CHECK_EQ(memory.count('a'), page_bytes);
}

TEST(grant_vma, must_be_shared_and_inside_the_space) {
    const Domain domain;
    const Grant grant = domain.create_grant();
    const auto map = [&](std::uint64_t offset, std::size_t size, int flags) {
        return mmap(nullptr, size, read_write, flags, grant.file.get(), static_cast<off_t>(offset));
    };
    const std::uint64_t end = PINBELL_SPACE_BYTES + PINBELL_MAX_DOORBELLS * page_bytes;
    CHECK_FAILS(map(0, page_bytes, MAP_PRIVATE), EINVAL);
    CHECK_FAILS(map(PINBELL_SPACE_BYTES, page_bytes, MAP_PRIVATE), EINVAL);
    CHECK_FAILS(map(PINBELL_SPACE_BYTES - page_bytes, 2 * page_bytes, MAP_SHARED), EINVAL);
    CHECK_FAILS(map(end - page_bytes, 2 * page_bytes, MAP_SHARED), EINVAL);
    CHECK_FAILS(map(end, page_bytes, MAP_SHARED), EINVAL);
    CHECK_EQ(grant.map(end - page_bytes, page_bytes)[0], 0);
}

TEST(grant_vma, may_be_shorter_than_its_region) {
    const Domain domain;
    const Mapping memory = make_filled_memory(4 * mib, 'a');
    memory[3 * page_bytes] = 'b';
    CHECK_OK(domain.pin(memory));
    CHECK_EQ(domain.create_grant().map(3 * page_bytes, 1)[0], 'b');
}

TEST(grant_vma, keeps_its_offsets_when_split_and_moved) {
    const Domain domain;
    const Mapping memory = make_filled_memory(3 * page_bytes, 'a');
    memory[2 * page_bytes] = 'c';
    CHECK_OK(domain.pin(memory));
    const Mapping grant_mapping = domain.create_grant().map(0, 3 * page_bytes);
    const Mapping moved(page_bytes);
    CHECK_OK(munmap(grant_mapping.data() + page_bytes, page_bytes));
    CHECK_EQ(grant_mapping[2 * page_bytes], 'c');
    CHECK_OK(mremap(grant_mapping.data() + 2 * page_bytes, page_bytes, page_bytes,
                    MREMAP_MAYMOVE | MREMAP_FIXED, moved.data()));
    CHECK_FAILS(mremap(grant_mapping.data(), page_bytes, 2 * page_bytes, MREMAP_MAYMOVE), EFAULT);
    CHECK_EQ(grant_mapping[0], 'a');
    CHECK_EQ(moved[0], 'c');
    CHECK_OK(domain.unpin(0));
    CHECK_EQ(grant_mapping[0], 0);
    CHECK_EQ(moved[0], 0);
}

TEST(grant_vma, scratch_is_one_private_page_per_grant) {
    const Domain domain;
    const Mapping grant_mapping = domain.create_grant().map(0, 16 * page_bytes);
    grant_mapping[0] = 's';
    CHECK_EQ(grant_mapping.count('s'), 16);
    CHECK_EQ(domain.create_grant().map(0, page_bytes).count(0), page_bytes);
}

TEST(grant_vma, fault_maps_a_bounded_batch) {
    const std::size_t batch = 512 * page_bytes;
    const Domain domain;
    const Mapping memory(3 * batch);
    CHECK_OK(domain.pin(memory));
    const Mapping grant_mapping = domain.create_grant().map(0, memory.size());
    for (std::size_t end = grant_mapping.size(); end != 0; end -= page_bytes)
        grant_mapping[end - 1] = 'a';
    CHECK_EQ(memory.count('a'), memory.size() / page_bytes);
    CHECK_LE(3, get_counter(PINBELL_ATTR_FAULTS));
    CHECK_LE(get_counter(PINBELL_ATTR_FAULTS), 4);
}

TEST(grant_vma, is_not_zapped_by_changes_to_other_regions_and_grants) {
    const Domain domain;
    const Mapping memory = make_filled_memory(page_bytes, 'a');
    CHECK_OK(domain.pin(memory, 8 * page_bytes));
    const Mapping grant_mapping = domain.create_grant().map(8 * page_bytes, page_bytes);
    CHECK_EQ(grant_mapping[0], 'a');

    CHECK_OK(domain.pin(memory.data(), 16, 0));
    CHECK_OK(domain.pin(memory, 7 * page_bytes));
    CHECK_OK(domain.unpin(0));
    CHECK_OK(domain.unpin(7 * page_bytes));
    const Grant other = domain.create_grant();
    CHECK_OK(domain.revoke(other.id));
    CHECK_EQ(grant_mapping[0], 'a');
    CHECK_EQ(get_counter(PINBELL_ATTR_FAULTS), 1);
}
