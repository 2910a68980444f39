// Doorbells: the shared page, read() and epoll.
#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>

#include "harness/peer.h"
#include "harness/runner.h"
#include "module/support/counters.h"
#include "module/support/driver.h"
#include "module/support/process.h"

namespace {

bool is_readable(const Doorbell& doorbell) {
    pollfd source{doorbell.file.get(), POLLIN, 0};
    return CHECK_OK(poll(&source, 1, 0)) == 1 && source.revents == POLLIN;
}

std::uint64_t read_rings(const Doorbell& doorbell) {
    std::uint64_t rings = 0;
    CHECK_EQ(read(doorbell.file.get(), &rings, sizeof rings), sizeof rings);
    return rings;
}

bool is_sleeping(pid_t process) {
    const std::string status = read_file("/proc/" + std::to_string(process) + "/status");
    return status.find("State:\tS") != std::string::npos;
}

}  // namespace

TEST(doorbell, has_a_zeroed_page_of_its_own_that_a_peer_shares) {
    const Domain domain;
    const Doorbell first = domain.create_doorbell();
    const Doorbell second = domain.create_doorbell();
    const Grant grant = domain.create_grant();
    harness::Peer([&](harness::PeerSocket&) { grant.map_doorbell(second.id).fill('a'); }).join();
    CHECK_EQ(first.map().count(0), page_bytes);
    CHECK_EQ(second.map().count('a'), page_bytes);
}

TEST(doorbell, page_is_ordinary_memory_that_can_be_pinned) {
    const Domain domain;
    const Doorbell doorbell = domain.create_doorbell();
    const Grant grant = domain.create_grant();
    CHECK_OK(domain.pin(doorbell.map(), 0));
    CHECK_OK(domain.pin(grant.map_doorbell(doorbell.id), page_bytes));
    CHECK_OK(grant.write(0, "a", 1));
    CHECK_OK(grant.write(page_bytes + 1, "a", 1));
    CHECK_EQ(doorbell.map().count('a'), 2);
}

TEST(doorbell, maps_only_its_one_page_shared) {
    const Doorbell doorbell = Domain().create_doorbell();
    const int file = doorbell.file.get();
    CHECK_FAILS(mmap(nullptr, page_bytes, read_write, MAP_PRIVATE, file, 0), EINVAL);
    CHECK_FAILS(mmap(nullptr, 2 * page_bytes, read_write, MAP_SHARED, file, 0), EINVAL);
    CHECK_FAILS(
        mmap(nullptr, page_bytes, read_write, MAP_SHARED, file, static_cast<off_t>(page_bytes)),
        EINVAL);
}

TEST(doorbell, is_readable_from_a_ring_until_a_read) {
    const Domain domain;
    const Doorbell doorbell = domain.create_doorbell();
    const Doorbell other = domain.create_doorbell();
    const Grant grant = domain.create_grant();
    CHECK(!is_readable(doorbell));
    for (int i = 0; i < 3; ++i) CHECK_OK(grant.ring(doorbell.id));
    CHECK(is_readable(doorbell));
    CHECK(!is_readable(other));
    CHECK_EQ(read_rings(doorbell), 3);
    CHECK(!is_readable(doorbell));
}

TEST(doorbell, failed_read_loses_no_ring) {
    const Domain domain;
    const Doorbell doorbell = domain.create_doorbell();
    std::uint64_t rings = 0;
    CHECK_OK(fcntl(doorbell.file.get(), F_SETFL, O_NONBLOCK));
    CHECK_FAILS(read(doorbell.file.get(), &rings, 8), EAGAIN);
    CHECK_OK(domain.create_grant().ring(doorbell.id));
    CHECK_FAILS(read(doorbell.file.get(), &rings, 7), EINVAL);
    CHECK_FAILS(read(doorbell.file.get(), Mapping(page_bytes, PROT_READ).data(), 8), EFAULT);
    CHECK_EQ(read_rings(doorbell), 1);
}

TEST(doorbell, wakes_a_sleeping_reader) {
    const Domain domain;
    const Doorbell doorbell = domain.create_doorbell();
    const Grant grant = domain.create_grant();
    const harness::Peer ringer([&](harness::PeerSocket&) {
        CHECK(harness::wait_until([] { return is_sleeping(getppid()); }));
        CHECK_OK(grant.ring(doorbell.id));
    });
    CHECK_EQ(read_rings(doorbell), 1);
}

TEST(doorbell, every_ring_is_an_edge_without_any_read) {
    const Domain domain;
    const Doorbell doorbell = domain.create_doorbell();
    const Grant grant = domain.create_grant();
    const Descriptor waiter(epoll_create1(EPOLL_CLOEXEC));
    epoll_event event{EPOLLIN | EPOLLET};
    CHECK_OK(epoll_ctl(waiter.get(), EPOLL_CTL_ADD, doorbell.file.get(), &event));
    harness::Peer ringer([&](harness::PeerSocket& owner) {
        while (owner.receive<bool>()) CHECK_OK(grant.ring(doorbell.id));
    });
    for (int i = 0; i < 200; ++i) {
        CHECK_EQ(epoll_wait(waiter.get(), &event, 1, 0), 0);
        ringer.send(true);
        CHECK_EQ(epoll_wait(waiter.get(), &event, 1, harness::default_timeout_ms), 1);
    }
    ringer.send(false);
}

TEST(doorbell, existing_mapping_tracks_creation_and_destruction) {
    const Domain domain;
    const Grant grant = domain.create_grant();
    const Mapping grant_mapping = grant.map_doorbell(0);
    grant_mapping[0] = 's';
    Doorbell doorbell = domain.create_doorbell();
    CHECK_EQ(doorbell.id, 0);
    doorbell.map()[0] = 'a';
    CHECK_EQ(grant_mapping[0], 'a');

    doorbell.file.close();
    CHECK_EQ(grant_mapping[0], 's');
    CHECK_FAILS(grant.ring(doorbell.id), ENOENT);
    CHECK_EQ(get_counter(PINBELL_ATTR_DOORBELLS), 0);
}

TEST(doorbell, is_inaccessible_from_another_domain) {
    const Domain domain;
    const Domain other;
    const Doorbell doorbell = domain.create_doorbell();
    doorbell.map().fill('a');
    CHECK_FAILS(other.create_grant().ring(doorbell.id), ENOENT);
    CHECK_EQ(other.create_grant().map_doorbell(doorbell.id)[0], 0);
}
