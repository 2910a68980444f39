// Which memory can be pinned, and at which offsets.
#include <fcntl.h>
#include <linux/loop.h>

#include <limits>

#include "harness/peer.h"
#include "harness/runner.h"
#include "module/support/counters.h"
#include "module/support/driver.h"
#include "module/support/process.h"

namespace {

// The owner's store must modify the pinned page.
void check_follows_store(const Domain& domain, const Mapping& memory) {
    const Mapping grant_mapping = domain.create_grant().map(0, page_bytes, PROT_READ);
    CHECK_NE(grant_mapping[0], 'n');
    memory[0] = 'n';
    CHECK_EQ(grant_mapping[0], 'n');
}

// A loop device: its pages are written back like those of any file on a disk.
Descriptor create_loop_device() {
    require_root();
    harness::Peer([](harness::PeerSocket&) {
        execlp("modprobe", "modprobe", "loop", nullptr);
    }).join();
    const Descriptor control(open("/dev/loop-control", O_RDWR | O_CLOEXEC));
    const int number = CHECK_OK(ioctl(control.get(), LOOP_CTL_GET_FREE));
    Descriptor disk(open(("/dev/loop" + std::to_string(number)).c_str(), O_RDWR | O_CLOEXEC));
    const Descriptor contents = create_memory_file(mib);
    loop_config configuration{static_cast<std::uint32_t>(contents.get())};
    configuration.info.lo_flags = LO_FLAGS_AUTOCLEAR;
    CHECK_OK(ioctl(disk.get(), LOOP_CONFIGURE, &configuration));
    return disk;
}

}  // namespace

TEST(region, rejects_invalid_ranges) {
    constexpr auto max_value = std::numeric_limits<std::uint64_t>::max();
    const Domain domain;
    const Mapping memory(2 * page_bytes);
    CHECK_FAILS(domain.pin(memory.data(), 0, 0), EINVAL);
    CHECK_FAILS(domain.pin(memory.data(), max_value, 0), EINVAL);
    CHECK_FAILS(domain.pin(memory.data() + 1, 8, 2), EINVAL);
    CHECK_FAILS(domain.pin(memory, PINBELL_SPACE_BYTES), EINVAL);
    CHECK_FAILS(domain.pin(memory, PINBELL_SPACE_BYTES - page_bytes), EINVAL);
    CHECK_FAILS(domain.pin(memory, max_value - page_bytes + 1), EINVAL);
    CHECK_FAILS(domain.pin(reinterpret_cast<void*>(max_value - page_bytes + 1), 2 * page_bytes, 0),
                EFAULT);
    CHECK_FAILS(domain.pin(reinterpret_cast<void*>(page_bytes), PINBELL_SPACE_BYTES, 0), ENOMEM);
    CHECK_EQ(get_pinned_bytes(), 0);
}

TEST(region, the_last_page_of_the_space_is_usable) {
    const Domain domain;
    const Mapping memory = make_filled_memory(page_bytes, 'a');
    CHECK_OK(domain.pin(memory, PINBELL_SPACE_BYTES - page_bytes));
    CHECK_EQ(domain.create_grant().map(PINBELL_SPACE_BYTES - page_bytes, page_bytes)[0], 'a');
}

TEST(region, two_regions_cannot_share_a_page_of_the_space) {
    const Domain domain;
    const Mapping memory(4 * page_bytes);
    CHECK_OK(domain.pin(memory.data() + 100, 8, page_bytes + 100));
    CHECK_FAILS(domain.pin(memory.data(), 8, page_bytes), EEXIST);
    CHECK_FAILS(domain.pin(memory.data() + 200, 8, page_bytes + 200), EEXIST);
    CHECK_FAILS(domain.pin(memory.data(), page_bytes + 1, 0), EEXIST);
    CHECK_FAILS(domain.pin(memory), EEXIST);
    CHECK_EQ(get_pinned_bytes(), page_bytes);
    CHECK_OK(domain.pin(memory.data(), page_bytes, 0));
    CHECK_OK(domain.pin(memory.data(), page_bytes, 2 * page_bytes));
}

TEST(region, unpin_requires_exact_offset_and_succeeds_once) {
    const Domain domain;
    const Mapping memory(2 * page_bytes);
    CHECK_OK(domain.pin(memory.data() + 8, page_bytes, 8));
    CHECK_FAILS(domain.unpin(0), ENOENT);
    CHECK_FAILS(domain.unpin(9), ENOENT);
    CHECK_OK(domain.unpin(8));
    CHECK_FAILS(domain.unpin(8), ENOENT);
}

TEST(region, pin_over_unmapped_hole_is_rolled_back) {
    const Domain domain;
    const Mapping memory(6 * mib);
    CHECK_OK(munmap(memory.data() + 5 * mib, page_bytes));
    const std::size_t before = get_system_pinned_pages();
    CHECK_FAILS(domain.pin(memory), EFAULT);
    CHECK_FAILS(domain.pin(memory, 0, read_only), EFAULT);
    CHECK(wait_for_pinned_pages(before));
    CHECK_EQ(get_pinned_bytes(), 0);
}

TEST(region, pin_cannot_exceed_mapping_permissions) {
    const Domain domain;
    CHECK_FAILS(domain.pin(Mapping(page_bytes, PROT_READ)), EFAULT);
    CHECK_FAILS(domain.pin(Mapping(page_bytes, PROT_NONE), 0, read_only), EFAULT);
    CHECK_FAILS(domain.pin(Mapping(create_memory_file(page_bytes).get(), 0, page_bytes, PROT_READ)),
                EFAULT);
}

TEST(region, grant_mapping_cannot_be_pinned) {
    const Domain domain;
    const Mapping memory(page_bytes);
    CHECK_OK(domain.pin(memory));
    const Mapping grant_mapping = domain.create_grant().map(0, page_bytes);
    grant_mapping[0] = 'a';
    CHECK_FAILS(domain.pin(grant_mapping, page_bytes), EFAULT);
    CHECK_FAILS(domain.pin(grant_mapping, page_bytes, read_only), EFAULT);
}

TEST(region, shared_memory_is_pinned_in_place) {
    const Domain domain;
    const Descriptor file = create_memory_file(page_bytes);
    CHECK_OK(domain.pin(Mapping(file.get(), 0, page_bytes)));
    CHECK_OK(domain.pin(Mapping(file.get(), 0, page_bytes, PROT_READ), page_bytes, read_only));
    const Grant grant = domain.create_grant();
    grant.map(0, page_bytes)[0] = 'a';
    CHECK_EQ(Mapping(file.get(), 0, page_bytes)[0], 'a');
    CHECK_EQ(grant.map(page_bytes, page_bytes, PROT_READ)[0], 'a');
}

TEST(region, program_file_is_pinned_read_only) {
    const Domain domain;
    const Descriptor program(open("/proc/self/exe", O_RDONLY | O_CLOEXEC));
    CHECK_OK(domain.pin(Mapping(program.get(), 0, page_bytes, PROT_READ), 0, read_only));
    CHECK_EQ(domain.create_grant().map(0, page_bytes, PROT_READ)[1], 'E');
}

TEST(region, rejects_writable_pin_of_disk_backed_memory) {
    const Descriptor disk = create_loop_device();
    const Mapping memory(disk.get(), 0, page_bytes);
    const Domain domain;
    CHECK_FAILS(domain.pin(memory), EFAULT);
    CHECK_OK(domain.pin(memory, 0, read_only));
}

TEST(region, read_only_pin_of_untouched_memory_follows_a_store) {
    const Domain domain;
    const Mapping memory(page_bytes);
    CHECK_EQ(memory[0], 0);
    CHECK_OK(domain.pin(memory, 0, read_only));
    check_follows_store(domain, memory);
}

TEST(region, read_only_pin_of_a_private_file_mapping_follows_a_store) {
    const Domain domain;
    const Mapping memory(create_memory_file(page_bytes).get(), 0, page_bytes, read_write,
                         MAP_PRIVATE);
    CHECK_OK(domain.pin(memory, 0, read_only));
    check_follows_store(domain, memory);
}

TEST(region, read_only_pin_follows_a_store_after_mprotect_or_fails) {
    const Domain domain;
    const Mapping memory(page_bytes, PROT_READ);
    pinbell_info info{};
    CHECK_OK(ioctl(domain.file.get(), PINBELL_GET_INFO, &info));
    if ((info.features & PINBELL_FEATURE_PROTECTED_PINS) == 0) {
        CHECK_FAILS(domain.pin(memory, 0, read_only), EFAULT);
        return;
    }
    CHECK_OK(domain.pin(memory, 0, read_only));
    CHECK_OK(mprotect(memory.data(), page_bytes, read_write));
    check_follows_store(domain, memory);
}

TEST(region, read_only_pin_follows_a_store_after_forks) {
    const Domain domain;
    const Mapping memory = make_filled_memory(page_bytes, 'a');
    const harness::Peer earlier([](harness::PeerSocket& parent) { parent.wait_for_eof(); });
    CHECK_OK(domain.pin(memory, 0, read_only));
    const harness::Peer later([](harness::PeerSocket& parent) { parent.wait_for_eof(); });
    check_follows_store(domain, memory);
}

TEST(region, read_only_pin_spans_different_mappings) {
    const Domain domain;
    const Mapping memory = make_filled_memory(3 * page_bytes, 'a');
    const Descriptor file = create_memory_file(page_bytes);
    CHECK_OK(mmap(memory.data() + page_bytes, page_bytes, PROT_READ, MAP_SHARED | MAP_FIXED,
                  file.get(), 0));
    CHECK_OK(domain.pin(memory, 0, read_only));
    Mapping(file.get(), 0, page_bytes).fill('b');
    const Mapping grant_mapping = domain.create_grant().map(0, 3 * page_bytes, PROT_READ);
    CHECK_EQ(grant_mapping.count('a'), 2 * page_bytes);
    CHECK_EQ(grant_mapping.count('b'), page_bytes);
}

TEST(region, outlives_the_owners_mapping) {
    const Domain domain;
    CHECK_OK(domain.pin(make_filled_memory(page_bytes, 'a')));
    const Mapping likely_to_reuse_a_freed_page = make_filled_memory(mib, 'b');
    CHECK_EQ(domain.create_grant().map(0, page_bytes).count('a'), page_bytes);
}

TEST(region, domain_supports_100000_regions) {
    constexpr std::size_t regions = 100'000;
    require_root();
    const Domain domain;
    const Grant grant = domain.create_grant();
    const Mapping memory(page_bytes);
    for (std::size_t i = 0; i < 100; ++i) memory[i] = static_cast<char>(i);
    for (std::size_t i = 0; i < regions; ++i) {
        CHECK_OK(domain.pin(memory.data() + i % 100, 1, i * page_bytes + i % 100));
    }
    CHECK_EQ(get_counter(PINBELL_ATTR_REGIONS), regions);
    for (std::size_t i = 0; i < regions; i += 7) {
        char byte = -1;
        CHECK_OK(grant.read(i * page_bytes + i % 100, &byte, 1));
        CHECK_EQ(byte, i % 100);
        CHECK_OK(domain.unpin(i * page_bytes + i % 100));
    }
}

TEST(region, rejects_anonymous_memory_under_page_table_check) {
    if (read_file("/proc/cmdline").find("page_table_check=on") == std::string::npos)
        harness::skip_test("needs scripts/vm --append page_table_check=on");
    const Domain domain;
    const Mapping shared(create_memory_file(2 * page_table_span_bytes).get(), 0,
                         2 * page_table_span_bytes);
    CHECK_FAILS(domain.pin(make_filled_memory(page_bytes, 'a')), EFAULT);
    CHECK_FAILS(domain.pin(make_filled_memory(page_bytes, 'a'), 0, read_only), EFAULT);
    CHECK_OK(domain.pin(shared));
    domain.create_grant().map(0, shared.size()).fill('b');
    CHECK_EQ(shared.count('b'), shared.size());
}
