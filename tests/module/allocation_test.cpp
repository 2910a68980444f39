// Fault injection: each allocation and user copy in a call fails in turn. Needs the debug kernel.
#include <fcntl.h>
#include <sys/socket.h>

#include <functional>

#include "harness/peer.h"
#include "harness/runner.h"
#include "module/support/counters.h"
#include "module/support/driver.h"
#include "module/support/process.h"

namespace {

void enable_fault_injection() {
    require_root();
    if (access("/proc/thread-self/fail-nth", F_OK) != 0)
        harness::skip_test("needs fault injection: scripts/vm --kernel debug");
    for (const char* setting :
         {"failslab/ignore-gfp-wait", "failslab/verbose", "fail_page_alloc/ignore-gfp-wait",
          "fail_page_alloc/ignore-gfp-highmem", "fail_page_alloc/min-order",
          "fail_page_alloc/verbose", "fail_usercopy/verbose"})
        CHECK(write_file(std::string("/sys/kernel/debug/") + setting, "0"));
}

// Fails the Nth injection point in one call, through /proc/thread-self/fail-nth.
class FaultInjector {
public:
    explicit FaultInjector(int nth) : nth_(std::to_string(nth)) {}

    template <class Call>
    long run_with_fault(Call call) {
        const Descriptor control(open("/proc/thread-self/fail-nth", O_RDWR));
        char remaining_count[16] = {};
        CHECK_OK(write(control.get(), nth_.data(), nth_.size()));
        const long result = call();
        const int error = errno;
        // pread() is an injection point too, so the countdown may expire there.
        was_injected = pread(control.get(), remaining_count, sizeof remaining_count, 0) > 0 &&
                       remaining_count[0] == '0';
        while (write(control.get(), "0", 1) != 1) continue;
        has_failed = result < 0;
        if (has_failed)
            CHECK(was_injected && (error == ENOMEM || error == EFAULT || error == ENOBUFS));
        return result;
    }

    bool was_injected = false;
    bool has_failed = false;

private:
    std::string nth_;
};

// Each attempt runs in a new process, so that it makes the same allocations. Returns the number of
// attempts that failed.
int inject_each_fault(const std::function<void(FaultInjector&)>& attempt) {
    enable_fault_injection();
    const std::size_t pinned_before = get_system_pinned_pages();
    int failure_count = 0;
    for (int nth = 1;; ++nth) {
        harness::Peer child([&](harness::PeerSocket& test) {
            const harness::ScopedTrace trace("at fault %d", nth);
            FaultInjector fault(nth);
            attempt(fault);
            CHECK_EQ(get_pinned_bytes(), 0);
            CHECK_EQ(find_domains(getpid()).size(), 0);
            test.send(fault.was_injected);
            test.send(fault.has_failed);
        });
        if (!child.receive<bool>()) break;
        failure_count += child.receive<bool>() ? 1 : 0;
    }
    CHECK(wait_for_pinned_pages(pinned_before));
    return failure_count;
}

void check_creation(unsigned long command, pinbell_attribute count) {
    CHECK_LE(4, inject_each_fault([=](FaultInjector& fault) {
                 const Domain domain;
                 const long created =
                     fault.run_with_fault([&] { return domain.create_object(command); });
                 CHECK_EQ(get_counter(count), created >= 0 ? 1 : 0);
                 CHECK_OK(domain.create_object(command));
             }));
}

void check_pin(std::size_t size, std::uint32_t flags) {
    CHECK_LE(2, inject_each_fault([=](FaultInjector& fault) {
                 const Domain domain;
                 const Mapping memory = make_filled_memory(size, 'a');
                 // Pinning then has to allocate: at the start of a batch, where it must unwind, and
                 // within one.
                 for (const std::size_t offset : {std::size_t{0}, size / 2, size - page_bytes})
                     CHECK_OK(madvise(memory.data() + offset, page_bytes, MADV_DONTNEED));
                 const bool pinned =
                     fault.run_with_fault([&] { return domain.pin(memory, 0, flags); }) == 0;
                 CHECK_EQ(get_pinned_bytes(), pinned ? size : 0);
                 if (!pinned) CHECK_OK(domain.pin(memory, 0, flags));
                 CHECK_EQ(domain.create_grant().map(0, size, PROT_READ)[page_bytes], 'a');
             }));
}

}  // namespace

TEST(allocation, failed_open_leaks_nothing) {
    CHECK_LE(3, inject_each_fault([](FaultInjector& fault) {
                 const long file =
                     fault.run_with_fault([] { return open(PINBELL_DEVICE_PATH, O_RDWR); });
                 CHECK_EQ(find_domains(getpid()).size(), file >= 0 ? 1 : 0);
                 close(static_cast<int>(file));
             }));
}

TEST(allocation, failed_grant_create_leaks_nothing) {
    check_creation(PINBELL_GRANT_CREATE, PINBELL_ATTR_GRANTS);
}

TEST(allocation, failed_doorbell_create_leaks_nothing) {
    check_creation(PINBELL_DOORBELL_CREATE, PINBELL_ATTR_DOORBELLS);
}

TEST(allocation, failed_pin_leaks_nothing) {
    check_pin(4 * page_bytes, PINBELL_PIN_WRITABLE);
    check_pin(4 * mib, PINBELL_PIN_WRITABLE);
    check_pin(4 * mib, read_only);
}

TEST(allocation, failed_mmap_leaks_nothing) {
    CHECK_LE(1, inject_each_fault([](FaultInjector& fault) {
                 const Domain domain;
                 const Grant grant = domain.create_grant();
                 fault.run_with_fault([&] {
                     return reinterpret_cast<long>(
                         mmap(nullptr, mib, read_write, MAP_SHARED, grant.file.get(), 0));
                 });
             }));
}

// The kernel retries a page fault that ran out of memory.
TEST(allocation, failure_in_page_fault_loses_no_store) {
    inject_each_fault([](FaultInjector& fault) {
        const Domain domain;
        const Mapping memory = make_transparent_huge_memory(2 * page_table_span_bytes, 'a');
        CHECK_OK(domain.pin(memory.data(), memory.size() - page_bytes, 0));
        const Grant grant = domain.create_grant();
        const Doorbell doorbell = domain.create_doorbell();
        const Mapping grant_mapping = grant.map(0, 3 * page_table_span_bytes);
        const Mapping doorbell_mapping = grant.map_doorbell(doorbell.id);
        fault.run_with_fault([&] {
            for (std::size_t offset = 0; offset < grant_mapping.size();
                 offset += page_table_span_bytes)
                grant_mapping[offset] = 'b';
            doorbell_mapping[0] = 'b';
            return 0;
        });
        CHECK_EQ(memory.count('b'), 2);
        CHECK_EQ(doorbell.map()[0], 'b');
    });
}

TEST(allocation, failure_in_copy_is_reported_or_retried) {
    CHECK_LE(3, inject_each_fault([](FaultInjector& fault) {
                 const Domain domain;
                 const Mapping memory = make_filled_memory(3 * page_bytes, 'a');
                 const Mapping target(memory.size());
                 CHECK_OK(domain.pin(memory));
                 const Grant grant = domain.create_grant();
                 std::vector<pinbell_segment> segments;
                 for (std::size_t offset = 0; offset < target.size(); offset += page_bytes / 4)
                     segments.push_back({to_address(target.data() + offset), page_bytes / 4});
                 if (fault.run_with_fault([&] { return grant.copy(0, segments, 0); }) == 0)
                     CHECK_EQ(target.count('a'), target.size());
             }));
}

// Unpinning may fail only because its argument cannot be read.
TEST(allocation, unpin_and_close_never_complete_partially) {
    inject_each_fault([](FaultInjector& fault) {
        Domain domain;
        const Mapping memory = make_filled_memory(mib, 'a');
        CHECK_OK(domain.pin(memory));
        CHECK_OK(domain.pin(memory, mib));
        const Mapping grant_mapping = domain.create_grant().map(0, 2 * mib);
        CHECK_EQ(grant_mapping.count('a'), 2 * mib);
        fault.run_with_fault([&] {
            CHECK(domain.unpin(0) == 0 || errno == EFAULT);
            domain.file.close();
            return 0;
        });
        CHECK_EQ(grant_mapping.count('a'), 0);
    });
}

TEST(allocation, failed_dump_leaks_no_domain_reference) {
    const int family = get_family_id();
    CHECK_LE(1, inject_each_fault([=](FaultInjector& fault) {
                 const Domain domain;
                 const Descriptor netlink_socket(socket(AF_NETLINK, SOCK_RAW, NETLINK_GENERIC));
                 const DumpRequest request(family);
                 fault.run_with_fault(
                     [&] { return send(netlink_socket.get(), &request, sizeof request, 0); });
             }));
}
