// Regions in huge pages, which newer kernels also map as such.
#include <sys/utsname.h>

#include <cstring>

#include "harness/runner.h"
#include "module/support/driver.h"
#include "module/support/process.h"

namespace {

std::size_t get_huge_page_bytes() {
    return read_labelled_number("/proc/meminfo", "Hugepagesize:") * 1024;
}

Mapping make_hugetlb_memory(std::size_t count) {
    require_root();
    const char* const pool = "/proc/sys/vm/nr_overcommit_hugepages";
    const std::string before = read_file(pool);
    CHECK(write_file(pool, std::to_string(count)));
    Mapping memory(-1, 0, count * get_huge_page_bytes(), read_write,
                   MAP_SHARED | MAP_ANONYMOUS | MAP_HUGETLB);
    write_file(pool, before);
    memory.fill('a');
    return memory;
}

bool supports_huge_pfn_mappings() {
    utsname system{};
    uname(&system);
    return strverscmp(system.release, "6.12") >= 0;
}

}  // namespace

TEST(huge, pages_are_shared_and_need_no_page_tables_from_linux_6_12) {
    constexpr std::size_t count = 16;
    const Mapping memory = make_hugetlb_memory(count);
    const Domain domain;
    CHECK_OK(domain.pin(memory));
    const Mapping grant_mapping = domain.create_grant().map(0, memory.size());
    const auto count_page_tables = [] {
        return read_labelled_number("/proc/self/status", "VmPTE:") * 1024 / page_bytes;
    };
    const std::size_t before = count_page_tables();
    grant_mapping.fill('b');
    CHECK_EQ(count_page_tables() - before < count / 2, supports_huge_pfn_mappings());
    CHECK_EQ(memory.count('b'), memory.size());
}

TEST(huge, mapping_exposes_only_pages_inside_the_region) {
    const Mapping memory = make_hugetlb_memory(3);
    const Domain domain;
    CHECK_OK(domain.pin(memory.data() + 1, memory.size() - 2, 1));
    const Mapping grant_mapping = domain.create_grant().map(0, memory.size());
    CHECK_EQ(grant_mapping[get_huge_page_bytes() - 1], 'a');
    CHECK_EQ(grant_mapping.count('a'), memory.size() - 2 * page_bytes);
}

TEST(huge, pages_map_at_misaligned_offset) {
    const Mapping memory = make_hugetlb_memory(3);
    const Domain domain;
    CHECK_OK(domain.pin(memory, page_bytes));
    const Mapping grant_mapping = domain.create_grant().map(0, memory.size() + page_bytes);
    grant_mapping[get_huge_page_bytes() + page_bytes] = 'b';
    CHECK_EQ(memory[get_huge_page_bytes()], 'b');
}

TEST(huge, mapping_survives_split_and_is_zapped_on_unpin) {
    const Mapping memory = make_hugetlb_memory(2);
    const Domain domain;
    CHECK_OK(domain.pin(memory));
    const Mapping grant_mapping = domain.create_grant().map(0, memory.size());
    CHECK_EQ(grant_mapping.count('a'), memory.size());
    CHECK_OK(mprotect(grant_mapping.data() + page_bytes, page_bytes, PROT_READ));
    CHECK_OK(mprotect(grant_mapping.data(), grant_mapping.size(), read_write));
    grant_mapping.fill('b');
    CHECK_OK(domain.unpin(0));
    grant_mapping.fill('c');
    CHECK_EQ(memory.count('b'), memory.size());
}

TEST(huge, pages_accept_stores_under_soft_dirty_tracking) {
    const Mapping memory = make_hugetlb_memory(2);
    const Domain domain;
    CHECK_OK(domain.pin(memory));
    const Mapping grant_mapping = domain.create_grant().map(0, memory.size());
    CHECK(write_file("/proc/self/clear_refs", "4"));
    CHECK_EQ(grant_mapping[0], 'a');
    grant_mapping.fill('b');
    CHECK_EQ(memory.count('b'), memory.size());
}

TEST(huge, pages_of_a_read_only_region_are_never_written) {
    const Mapping memory = make_hugetlb_memory(1);
    const Domain domain;
    CHECK_OK(domain.pin(memory, 0, read_only));
    const Grant grant = domain.create_grant();
    grant.map(0, memory.size()).fill('b');
    CHECK_EQ(grant.map(0, memory.size(), PROT_READ).count('a'), memory.size());
}
