// The netlink counters, and their visibility to other users and namespaces.
#include <sched.h>
#include <sys/resource.h>

#include <set>

#include "harness/peer.h"
#include "harness/runner.h"
#include "module/support/counters.h"
#include "module/support/driver.h"
#include "module/support/process.h"

namespace {

void open_domain_as_second_user(harness::PeerSocket& test) {
    switch_user(second_user);
    const Domain domain;
    test.wait_at_barrier();
    test.wait_for_eof();
}

}  // namespace

TEST(netlink, counts_domain_objects) {
    const Domain domain;
    const Mapping memory(3 * page_bytes);
    CHECK_OK(domain.pin(memory));
    CHECK_OK(domain.pin(memory.data(), 1, mib));
    const Grant grants[] = {domain.create_grant(), domain.create_grant(), domain.create_grant()};
    const Doorbell doorbell = domain.create_doorbell();
    CHECK_EQ(get_counter(PINBELL_ATTR_UID), getuid());
    CHECK_EQ(get_counter(PINBELL_ATTR_REGIONS), 2);
    CHECK_EQ(get_counter(PINBELL_ATTR_PINNED_BYTES), 4 * page_bytes);
    CHECK_EQ(get_counter(PINBELL_ATTR_GRANTS), 3);
    CHECK_EQ(get_counter(PINBELL_ATTR_DOORBELLS), 1);

    CHECK_OK(domain.unpin(0));
    CHECK_OK(domain.revoke(grants[0].id));
    CHECK_EQ(get_counter(PINBELL_ATTR_REGIONS), 1);
    CHECK_EQ(get_counter(PINBELL_ATTR_PINNED_BYTES), page_bytes);
    CHECK_EQ(get_counter(PINBELL_ATTR_GRANTS), 2);
}

TEST(netlink, counts_faults_copies_rings_and_failed_pins) {
    const Domain domain;
    const Grant grant = domain.create_grant();
    const Doorbell doorbell = domain.create_doorbell();
    const Mapping memory(page_bytes);
    CHECK_OK(domain.pin(memory));
    CHECK_EQ(grant.map(0, 3 * page_bytes).count(0), 3 * page_bytes);
    for (int i = 0; i < 3; ++i) CHECK_OK(grant.write(0, "hello", 5));
    for (int i = 0; i < 4; ++i) CHECK_OK(grant.ring(doorbell.id));
    for (int i = 0; i < 5; ++i) CHECK_FAILS(domain.pin(nullptr, 1, mib), EFAULT);
    CHECK_FAILS(grant.write(page_bytes - 1, "hello", 5), ERANGE);

    CHECK_EQ(get_counter(PINBELL_ATTR_FAULTS), 1);
    CHECK_EQ(get_counter(PINBELL_ATTR_SCRATCH_FAULTS), 2);
    CHECK_EQ(get_counter(PINBELL_ATTR_COPIES), 3);
    CHECK_EQ(get_counter(PINBELL_ATTR_COPIED_BYTES), 15);
    CHECK_EQ(get_counter(PINBELL_ATTR_RINGS), 4);
    CHECK_EQ(get_counter(PINBELL_ATTR_FAILED_PINS), 5);
}

TEST(netlink, root_sees_every_users_domains) {
    harness::Peer other(open_domain_as_second_user);
    other.wait_at_barrier();
    const auto domains = find_domains(other.get_pid());
    CHECK_EQ(domains.size(), 1);
    CHECK_EQ(domains.front()[PINBELL_ATTR_UID], second_user);
}

TEST(netlink, user_sees_only_their_own_domains_even_as_root_of_a_namespace) {
    harness::Peer other(open_domain_as_second_user);
    other.wait_at_barrier();
    switch_user(first_user);
    const Domain domain;
    CHECK_EQ(dump_domains().size(), 1);
    CHECK_EQ(get_counter(PINBELL_ATTR_UID), first_user);

    if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) harness::skip_test("user namespaces are off");
    CHECK_EQ(dump_domains().size(), 1);
    CHECK_EQ(find_domains(getpid()).size(), 1);
}

TEST(netlink, pids_are_those_of_the_callers_namespace) {
    require_root();
    const Domain outside;
    const std::uint64_t outside_id = get_counter(PINBELL_ATTR_ID);
    CHECK_OK(unshare(CLONE_NEWPID));
    harness::Peer([&](harness::PeerSocket&) {
        const Domain offset_in_slot;
        CHECK_EQ(find_domains(1).size(), 1);
        CHECK_EQ(find_domains(0).back()[PINBELL_ATTR_ID], outside_id);
    }).join();
}

TEST(netlink, multipart_dump_lists_each_active_domain_once) {
    constexpr std::size_t count = 900;
    std::vector<Domain> domains(count);
    for (std::size_t i = 0; i < count; i += 3) domains[i].file.close();
    const auto listed = find_domains(getpid());
    std::set<std::uint64_t> ids;
    for (const Counters& domain : listed) ids.insert(domain[PINBELL_ATTR_ID]);
    CHECK_EQ(listed.size(), count * 2 / 3);
    CHECK_EQ(ids.size(), listed.size());
}
