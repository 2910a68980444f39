// Page migration, and huge page splits and collapses, while peers use the pages.
#include <atomic>
#include <thread>

#include "harness/seeded_random.h"
#include "module/support/driver.h"
#include "module/support/process.h"

namespace {

constexpr int madv_collapse = 25;  // MADV_COLLAPSE, from Linux 6.1

// Repeats `step` in a thread until that is stopped.
template <class Step>
std::jthread start_loop_thread(Step step) {
    return std::jthread([step](const std::stop_token& stop) mutable {
        while (!stop.stop_requested()) step();
    });
}

}  // namespace

TEST(paging, compaction_splits_and_collapses_lose_no_store) {
    require_root();
    harness::SeededRandom random;
    const Mapping memory = make_transparent_huge_memory(4 * page_table_span_bytes, 'a');
    const Domain domain;
    const Grant grant = domain.create_grant();
    const Mapping grant_mapping = grant.map(0, memory.size());
    std::atomic<int> paging_round_count = 0;
    const auto paging_thread =
        start_loop_thread([&, thread_random = harness::SeededRandom(1)]() mutable {
            char* const address =
                memory.data() + thread_random.draw_below(memory.size() / page_bytes) * page_bytes;
            madvise(address, page_bytes,
                    thread_random.pick_value({MADV_COLD, MADV_PAGEOUT}));  // splits a THP
            madvise(memory.data(), memory.size(), madv_collapse);
            if (thread_random.is_one_in(8)) CHECK(write_file("/proc/sys/vm/compact_memory", "1"));
            ++paging_round_count;
        });
    for (std::uint64_t round = harness::get_round_count(40); round != 0; --round) {
        const std::size_t first = random.draw_below(memory.size() / page_bytes) * page_bytes;
        const std::size_t size =
            random.draw_size((memory.size() - first) / page_bytes) * page_bytes;
        const bool writable = !random.is_one_in(4);
        CHECK_OK(
            domain.pin(memory.data() + first, size, first, writable ? PINBELL_PIN_WRITABLE : 0));
        const int start_round_count = paging_round_count;
        do {
            const std::size_t offset = first + random.draw_below(size);
            char value = static_cast<char>(memory[offset] + 1);
            (writable ? grant_mapping : memory)[offset] = value;
            CHECK_EQ(memory[offset], value);
            CHECK_OK(grant.read(offset, &value, 1));
            CHECK_EQ(memory[offset], value);
        } while (paging_round_count == start_round_count);
        CHECK_OK(domain.unpin(first));
    }
}

// One thread's fault may try to insert a huge PMD where another's has just added a page table.
TEST(paging, pte_and_pmd_faults_racing_with_pins_map_no_stale_page) {
    const Mapping memory = make_transparent_huge_memory(page_table_span_bytes, 'a');
    const Domain domain;
    const Grant grant = domain.create_grant();
    const auto mark_ends = [&](char value) {
        memory[0] = value;
        memory[page_table_span_bytes - 1] = value;
    };
    for (std::uint64_t round = harness::get_round_count(40); round != 0; --round) {
        const Mapping grant_mapping = grant.map(0, page_table_span_bytes);
        const auto start_reader = [&](std::size_t offset) {
            return start_loop_thread([&, offset] { CHECK(grant_mapping[offset] != 'b'); });
        };
        const auto first = start_reader(0);
        const auto second = start_reader(page_table_span_bytes - 1);
        for (const std::size_t size :
             {page_table_span_bytes, page_table_span_bytes / 2, page_table_span_bytes}) {
            CHECK_OK(domain.pin(memory.data(), size, 0));
            CHECK_EQ(grant_mapping[page_bytes], 'a');
            CHECK_OK(domain.unpin(0));
            mark_ends('b');
            CHECK_EQ(grant_mapping[page_bytes], 0);
            mark_ends('a');
        }
    }
}
