// PINBELL_GRANT_COPY.
#include <cstring>
#include <limits>

#include "harness/peer.h"
#include "harness/runner.h"
#include "module/support/driver.h"

namespace {

Mapping make_patterned_memory(std::size_t size_bytes) {
    Mapping memory(size_bytes);
    for (std::size_t i = 0; i < size_bytes; ++i) memory[i] = static_cast<char>(1 + i % 251);
    return memory;
}

}  // namespace

TEST(copy, copies_exactly_the_requested_bytes) {
    const Domain domain;
    const Grant grant = domain.create_grant();
    const Mapping source = make_patterned_memory(mib);
    for (const std::size_t size :
         {std::size_t{1}, std::size_t{8}, page_bytes, page_bytes + 1, mib - 3}) {
        for (const std::size_t start : {std::size_t{0}, std::size_t{5}, page_bytes - 1}) {
            const harness::ScopedTrace trace("%zu bytes at %zu", size, start);
            const Mapping memory(size + 2 * page_bytes);
            CHECK_OK(domain.pin(memory.data() + start, size, start));
            harness::Peer([&](harness::PeerSocket&) {
                const Mapping untouched(size + page_bytes);
                CHECK_OK(grant.write(start, source.data() + 3, size));
                CHECK_OK(grant.read(start, untouched.data() + 7, size));
                CHECK_EQ(std::memcmp(untouched.data() + 7, source.data() + 3, size), 0);
                CHECK_EQ(untouched.count(0), page_bytes);
            }).join();
            CHECK_EQ(std::memcmp(memory.data() + start, source.data() + 3, size), 0);
            CHECK_EQ(memory.count(0), 2 * page_bytes);
            CHECK_OK(domain.unpin(start));
        }
    }
}

TEST(copy, gathers_and_scatters_every_segment) {
    const Domain domain;
    const Grant grant = domain.create_grant();
    const Mapping memory(page_bytes);
    const Mapping source = make_patterned_memory(page_bytes);
    const Mapping target(page_bytes);
    CHECK_OK(domain.pin(memory));

    std::vector<pinbell_segment> gather;
    std::vector<pinbell_segment> scatter;
    for (std::size_t size = 0; size < PINBELL_COPY_MAX_SEGMENTS; ++size) {
        gather.push_back({to_address(source.data() + size * 64), size});
        scatter.push_back({to_address(target.data() + size * 64), size});
    }
    CHECK_OK(grant.copy(0, gather, PINBELL_COPY_TO_REGION));
    CHECK_OK(grant.copy(0, scatter, 0));
    for (std::size_t size = 0, offset = 0; size < gather.size(); offset += size++) {
        CHECK_EQ(std::memcmp(memory.data() + offset, source.data() + size * 64, size), 0);
        CHECK_EQ(std::memcmp(target.data() + size * 64, source.data() + size * 64, size), 0);
    }
    gather.emplace_back();
    CHECK_FAILS(grant.copy(0, gather, 0), EINVAL);
}

TEST(copy, checks_bounds_to_the_byte_before_copying) {
    const Domain domain;
    const Grant grant = domain.create_grant();
    const Mapping memory = make_filled_memory(page_bytes, 'a');
    const Mapping source = make_filled_memory(page_bytes, 'b');
    const std::uint64_t from = to_address(source.data());
    CHECK_OK(domain.pin(memory.data() + 100, 16, 100));

    CHECK_FAILS(grant.write(99, source.data(), 2), ENOENT);
    CHECK_FAILS(grant.write(116, source.data(), 1), ENOENT);
    CHECK_FAILS(grant.write(std::numeric_limits<std::uint64_t>::max(), source.data(), 1), ENOENT);
    CHECK_FAILS(grant.write(100, source.data(), 17), ERANGE);
    CHECK_FAILS(grant.read(115, source.data(), 2), ERANGE);
    CHECK_FAILS(grant.copy(100, {{from, 8}, {from, 9}}, PINBELL_COPY_TO_REGION), ERANGE);
    CHECK_FAILS(grant.copy(100, {{from, 8}, {from, -std::uint64_t{4}}}, PINBELL_COPY_TO_REGION),
                ERANGE);
    CHECK_EQ(memory.count('a'), page_bytes);
    CHECK_EQ(source.count('b'), page_bytes);
}

TEST(copy, does_not_cross_into_adjacent_region) {
    const Domain domain;
    const Mapping memory(page_bytes);
    CHECK_OK(domain.pin(memory, 0));
    CHECK_OK(domain.pin(memory, page_bytes));
    CHECK_FAILS(domain.create_grant().write(page_bytes - 1, "ab", 2), ERANGE);
}

TEST(copy, rejects_write_to_read_only_region) {
    const Domain domain;
    const Grant grant = domain.create_grant();
    const Mapping memory = make_filled_memory(page_bytes, 'a');
    CHECK_OK(domain.pin(memory, 0, read_only));
    char byte = 0;
    CHECK_FAILS(grant.write(0, "b", 1), EACCES);
    CHECK_OK(grant.read(0, &byte, 1));
    CHECK_EQ(byte, 'a');
}

TEST(copy, fails_on_inaccessible_caller_memory) {
    const Domain domain;
    const Grant grant = domain.create_grant();
    const Mapping memory = make_filled_memory(page_bytes, 'a');
    const Mapping half_missing = make_filled_memory(2 * page_bytes, 'b');
    CHECK_OK(mprotect(half_missing.data() + page_bytes, page_bytes, PROT_NONE));
    CHECK_OK(domain.pin(memory));

    CHECK_FAILS(grant.write(0, half_missing.data() + page_bytes - 100, page_bytes), EFAULT);
    CHECK_LE(page_bytes - 100, memory.count('a'));
    CHECK_EQ(memory.count(0), 0);
    CHECK_FAILS(grant.read(0, Mapping(page_bytes, PROT_READ).data(), 1), EFAULT);
    CHECK_FAILS(grant.copy(0, {{-std::uint64_t{page_bytes}, 8}}, 0), EFAULT);
    const pinbell_copy without_segments{.count = 1};
    CHECK_FAILS(ioctl(grant.file.get(), PINBELL_GRANT_COPY, &without_segments), EFAULT);
    CHECK_OK(domain.unpin(0));
}

TEST(copy, accepts_grant_mapping_of_same_domain_as_source) {
    const Domain domain;
    const Grant grant = domain.create_grant();
    const Mapping source = make_filled_memory(mib, 'a');
    const Mapping target(mib);
    CHECK_OK(domain.pin(source, 0));
    CHECK_OK(domain.pin(target, mib));
    CHECK_OK(grant.write(mib, grant.map(0, mib).data(), mib));
    CHECK_EQ(target.count('a'), mib);
}

TEST(copy, segments_become_visible_in_order) {
    const Domain domain;
    const Grant grant = domain.create_grant();
    const Mapping memory(2 * page_bytes);
    CHECK_OK(domain.pin(memory));
    harness::Peer writer([&](harness::PeerSocket&) {
        const Mapping message(2 * page_bytes);
        const std::uint64_t from = to_address(message.data());
        for (char round = 1; round <= 100; ++round) {
            message.fill(round);
            CHECK_OK(
                grant.copy(0, {{from, 2 * page_bytes - 1}, {from, 1}}, PINBELL_COPY_TO_REGION));
        }
    });
    CHECK(harness::wait_until([&] {
        const char last = __atomic_load_n(memory.data() + 2 * page_bytes - 1, __ATOMIC_ACQUIRE);
        CHECK_LE(last, memory[0]);
        CHECK_LE(last, memory[2 * page_bytes - 2]);
        return last == 100;
    }));
}
