// RLIMIT_MEMLOCK and the memory cgroup.
#include <fcntl.h>
#include <linux/io_uring.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <functional>

#include "harness/peer.h"
#include "harness/runner.h"
#include "module/support/counters.h"
#include "module/support/driver.h"
#include "module/support/process.h"

namespace {

void switch_user_with_memlock(uid_t user, std::size_t limit_pages) {
    set_limit(RLIMIT_MEMLOCK, limit_pages * page_bytes);
    switch_user(user);
}

// Runs `body(cgroup_directory)` in a process that is alone in a new cgroup, and returns its wait
// status.
int run_in_new_cgroup(const std::function<void(const std::string&)>& body) {
    require_root();
    const std::string directory = "/sys/fs/cgroup/pinbell-test-" + std::to_string(getpid());
    CHECK_OK(mkdir(directory.c_str(), 0755));
    const int status = harness::Peer([&](harness::PeerSocket&) {
                           CHECK(write_file(directory + "/cgroup.procs", "0"));
                           body(directory);
                       }).wait_for_exit();
    CHECK_OK(rmdir(directory.c_str()));
    return status;
}

void check_in_new_cgroup(const std::function<void(const std::string&)>& body) {
    CHECK_EQ(run_in_new_cgroup(body), 0);
}

std::size_t get_charged_bytes(const std::string& cgroup) {
    return read_labelled_number(cgroup + "/memory.current", "");
}

}  // namespace

TEST(accounting, counts_every_page_that_a_region_overlaps) {
    const Domain domain;
    const Mapping memory(2 * page_bytes);
    CHECK_OK(domain.pin(memory.data() + page_bytes - 1, 2, page_bytes - 1));
    CHECK_EQ(get_pinned_bytes(), 2 * page_bytes);
    CHECK_OK(domain.unpin(page_bytes - 1));
    CHECK_EQ(get_pinned_bytes(), 0);
}

// Adapters check ibv_reg_mr() against VmPin.
TEST(accounting, pins_do_not_count_in_vmpin) {
    const Domain domain;
    CHECK_OK(domain.pin(Mapping(mib)));
    CHECK_EQ(read_labelled_number("/proc/self/status", "VmPin:"), 0);
}

TEST(accounting, pins_do_not_consume_io_uring_memlock_quota) {
    switch_user_with_memlock(first_user, 2 * mib / page_bytes);
    io_uring_params parameters{};
    const Descriptor ring(static_cast<int>(syscall(SYS_io_uring_setup, 1, &parameters)));
    if (ring.get() < 0) harness::skip_test("io_uring is unavailable");
    const Domain domain;
    CHECK_OK(domain.pin(Mapping(2 * mib)));
    const Mapping buffer(mib);
    const iovec vector{buffer.data(), mib};
    CHECK_OK(syscall(SYS_io_uring_register, ring.get(), IORING_REGISTER_BUFFERS, &vector, 1));
}

TEST(accounting, memlock_limit_is_page_exact_across_domains) {
    switch_user_with_memlock(first_user, 4);
    const Domain domain;
    const Domain other;
    CHECK_FAILS(domain.pin(Mapping(5 * page_bytes)), ENOMEM);
    CHECK_OK(domain.pin(Mapping(4 * page_bytes)));
    CHECK_FAILS(other.pin(Mapping(page_bytes), 0, read_only), ENOMEM);
    CHECK_OK(domain.unpin(0));
    CHECK_OK(other.pin(Mapping(4 * page_bytes)));
}

TEST(accounting, failed_pin_releases_its_charge) {
    switch_user_with_memlock(first_user, 4);
    const Domain domain;
    CHECK_OK(domain.pin(Mapping(2 * page_bytes)));
    CHECK_FAILS(domain.pin(Mapping(2 * page_bytes)), EEXIST);
    CHECK_FAILS(domain.pin(Mapping(2 * page_bytes, PROT_NONE), mib), EFAULT);
    CHECK_OK(domain.pin(Mapping(2 * page_bytes), mib));
}

TEST(accounting, memlock_charge_is_per_user_and_released_on_exit) {
    require_root();
    harness::Peer pinning_peer([](harness::PeerSocket& test) {
        switch_user_with_memlock(first_user, 4);
        const Domain domain;
        CHECK_OK(domain.pin(Mapping(3 * page_bytes)));
        test.wait_at_barrier();
        test.wait_for_eof();
        _exit(0);
    });
    pinning_peer.wait_at_barrier();
    harness::Peer([](harness::PeerSocket&) {
        switch_user_with_memlock(second_user, 4);
        CHECK_OK(Domain().pin(Mapping(4 * page_bytes)));
    }).join();

    switch_user_with_memlock(first_user, 4);
    CHECK_FAILS(Domain().pin(Mapping(2 * page_bytes)), ENOMEM);
    pinning_peer.join();
    CHECK_OK(Domain().pin(Mapping(4 * page_bytes)));
}

TEST(accounting, cap_ipc_lock_is_checked_at_pin_time) {
    require_root();
    set_limit(RLIMIT_MEMLOCK, page_bytes);
    const Domain domain;
    CHECK_OK(domain.pin(Mapping(mib)));
    CHECK_EQ(get_pinned_bytes(), mib);
    switch_user(first_user);
    CHECK_OK(domain.unpin(0));
    CHECK_FAILS(domain.pin(Mapping(2 * page_bytes)), ENOMEM);
    CHECK_OK(domain.pin(Mapping(page_bytes)));
}

TEST(accounting, user_namespace_does_not_bypass_memlock_limit) {
    require_root();
    set_limit(RLIMIT_MEMLOCK, page_bytes);
    CHECK_OK(unshare(CLONE_NEWUSER));
    CHECK_FAILS(Domain().pin(Mapping(2 * page_bytes)), ENOMEM);
}

TEST(accounting, cgroup_is_charged_for_grants_and_doorbells) {
    check_in_new_cgroup([](const std::string& cgroup) {
        constexpr std::size_t count = 1000;
        constexpr std::size_t min_page_count = count * 3 / 4;  // the kernel charges in batches
        set_limit(RLIMIT_NOFILE, 3 * count);
        const Domain domain;
        std::vector<Grant> grants;
        std::vector<Doorbell> doorbells;

        const std::size_t before = get_charged_bytes(cgroup);
        while (doorbells.size() < count) doorbells.push_back(domain.create_doorbell());
        const std::size_t with_doorbells = get_charged_bytes(cgroup);
        while (grants.size() < count) grants.push_back(domain.create_grant());
        CHECK_LE(before + min_page_count * page_bytes, with_doorbells);
        CHECK_LE(with_doorbells + min_page_count * page_bytes, get_charged_bytes(cgroup));

        grants.clear();
        doorbells.clear();
        CHECK(harness::wait_until(
            [&] { return get_charged_bytes(cgroup) < before + min_page_count * page_bytes; }));
    });
}

TEST(accounting, cgroup_is_charged_for_unmapped_pinned_pages) {
    check_in_new_cgroup([](const std::string& cgroup) {
        const Domain domain;
        CHECK_OK(domain.pin(Mapping(16 * mib)));
        CHECK_LE(16 * mib, get_charged_bytes(cgroup));
        CHECK_OK(domain.unpin(0));
        CHECK(harness::wait_until([&] { return get_charged_bytes(cgroup) < 8 * mib; }));
    });
}

TEST(accounting, pin_fails_at_cgroup_limit) {
    check_in_new_cgroup([](const std::string& cgroup) {
        Domain domain;
        const Mapping memory = make_filled_memory(mib, 'a');
        CHECK(write_file(cgroup + "/memory.max",
                         std::to_string(get_charged_bytes(cgroup) + 2 * mib)));
        // These pin the same pages, so only the region structs are charged.
        std::size_t regions = 0;
        while (regions < 50'000 && domain.pin(memory, regions * mib) == 0) ++regions;
        const int error = errno;
        domain.file.close();
        CHECK_LT(0, regions);
        CHECK_LT(regions, 50'000);
        CHECK_EQ(error, ENOMEM);
    });
}

// A pin on one base page holds the whole huge page, which no process then maps.
TEST(accounting, cgroup_is_charged_for_whole_partly_pinned_huge_page) {
    check_in_new_cgroup([](const std::string& cgroup) {
        constexpr std::size_t count = 16;
        const Domain domain;
        const std::size_t before = get_charged_bytes(cgroup);
        for (std::size_t i = 0; i < count; ++i)
            CHECK_OK(domain.pin(make_transparent_huge_memory(page_table_span_bytes, 'a').data(),
                                page_bytes, i * page_bytes));
        CHECK_LE(before + count * page_table_span_bytes * 3 / 4, get_charged_bytes(cgroup));
    });
}

TEST(accounting, peer_cgroup_is_charged_for_scratch_page_tables) {
    const Domain domain;
    const Grant grant = domain.create_grant();
    check_in_new_cgroup([&](const std::string& cgroup) {
        constexpr std::size_t count = 1000;
        const std::size_t before = get_charged_bytes(cgroup);
        const Mapping grant_mapping = grant.map(0, count * page_table_span_bytes);
        for (std::size_t i = 0; i < count; ++i) grant_mapping[i * page_table_span_bytes] = 'a';
        CHECK_LE(before + count * page_bytes * 3 / 4, get_charged_bytes(cgroup));
    });
}

TEST(accounting, object_creation_fails_at_cgroup_limit) {
    const std::function<int(const Domain&)> creations[] = {
        [](const Domain&) { return open(PINBELL_DEVICE_PATH, O_RDWR); },
        [](const Domain& domain) { return domain.create_object(PINBELL_GRANT_CREATE); },
        [](const Domain& domain) { return domain.create_object(PINBELL_DOORBELL_CREATE); }};
    for (const auto& create : creations) {
        // The kernel's own allocations for a file may invoke the OOM killer instead of failing.
        const int status = run_in_new_cgroup([&](const std::string& cgroup) {
            constexpr int max_count = 20'000;
            set_limit(RLIMIT_NOFILE, max_count + 100);
            const Domain domain;
            CHECK(write_file(cgroup + "/memory.max",
                             std::to_string(get_charged_bytes(cgroup) + mib)));
            int count = 0;
            while (count < max_count && create(domain) >= 0) ++count;
            _exit(count > 0 && count < max_count && errno == ENOMEM ? 0 : 1);
        });
        CHECK(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    }
}
