// Unpinning and revoking while a peer is storing, copying, stopped or blocked in a fault.
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/syscall.h>

#include <functional>
#include <thread>

#include "harness/peer.h"
#include "harness/runner.h"
#include "module/support/counters.h"
#include "module/support/driver.h"
#include "module/support/process.h"

namespace {

struct Fixture {
    Fixture() { CHECK_OK(domain.pin(memory)); }

    Domain domain;
    Grant grant = domain.create_grant();
    Mapping memory{mib};
};

// Once `revoke_access` returns, neither stores nor copies may modify the memory.
void check_under_traffic(const std::function<void(Fixture&)>& revoke_access) {
    for (int round = 0; round < 10; ++round) {
        Fixture fixture;
        harness::Peer writer([&](harness::PeerSocket& owner) {
            fixture.domain.file.close();
            const Mapping grant_mapping = fixture.grant.map(0, mib);
            const Mapping source = make_filled_memory(mib, 'x');
            const auto write_everything = [&] {
                if (round % 2 == 0) return grant_mapping.fill('x');
                CHECK(fixture.grant.write(0, source.data(), mib) == 0 || errno == ENOENT ||
                      errno == ENODEV);
            };
            while (!owner.has_pending_input()) write_everything();
            write_everything();
        });
        CHECK(harness::wait_until([&] { return fixture.memory[mib - 1] == 'x'; }));
        revoke_access(fixture);
        fixture.memory.fill(0);
        writer.join();
        CHECK_EQ(fixture.memory.count(0), mib);
    }
}

// A page whose first access blocks until release().
class BlockingPage {
public:
    BlockingPage() {
        uffdio_api api{UFFD_API};
        uffdio_register watch{{to_address(memory_.data()), page_bytes},
                              UFFDIO_REGISTER_MODE_MISSING};
        CHECK_OK(ioctl(faults_.get(), UFFDIO_API, &api));
        CHECK_OK(ioctl(faults_.get(), UFFDIO_REGISTER, &watch));
    }

    [[nodiscard]] char* data() const { return memory_.data(); }

    void wait_for_fault() const {
        uffd_msg fault{};
        CHECK_EQ(read(faults_.get(), &fault, sizeof fault), sizeof fault);
    }

    void release() { faults_.close(); }

private:
    Mapping memory_{page_bytes};
    Descriptor faults_{static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC))};
};

// `concurrent_action` must not wait for the blocked copy, which must then fail with `error` and
// modify nothing.
void check_with_blocked_copy(int error, const std::function<void(Fixture&)>& concurrent_action) {
    require_root();
    for (const std::uint32_t direction : {0U, PINBELL_COPY_TO_REGION}) {
        Fixture fixture;
        fixture.memory.fill('a');
        harness::Peer peer([&](harness::PeerSocket& owner) {
            BlockingPage blocking_page;
            std::thread copier([&] {
                CHECK_FAILS(fixture.grant.copy(0, {{to_address(blocking_page.data()), page_bytes}},
                                               direction),
                            error);
            });
            blocking_page.wait_for_fault();
            owner.wait_at_barrier();
            owner.wait_at_barrier();
            blocking_page.release();
            copier.join();
            CHECK_EQ(blocking_page.data()[0], 0);
        });
        peer.wait_at_barrier();
        concurrent_action(fixture);
        peer.wait_at_barrier();
        peer.join();
        CHECK_EQ(fixture.memory.count('a'), mib);
    }
}

}  // namespace

TEST(revocation, affects_only_the_revoked_grant) {
    const Fixture fixture;
    const Doorbell doorbell = fixture.domain.create_doorbell();
    const Grant other = fixture.domain.create_grant();
    const Mapping grant_mapping = fixture.grant.map(0, page_bytes);
    const Mapping doorbell_mapping = fixture.grant.map_doorbell(doorbell.id);
    grant_mapping[0] = 'a';
    doorbell_mapping[0] = 'a';

    CHECK_OK(fixture.domain.revoke(fixture.grant.id));
    CHECK_EQ(grant_mapping[0], 0);
    CHECK_EQ(doorbell_mapping[0], 0);
    CHECK_EQ(fixture.grant.map(0, page_bytes)[0], 0);
    CHECK_FAILS(fixture.grant.write(0, "b", 1), ENODEV);
    CHECK_FAILS(fixture.grant.ring(doorbell.id), ENODEV);
    CHECK_EQ(other.map(0, page_bytes)[0], 'a');
    CHECK_OK(other.ring(doorbell.id));
}

TEST(revocation, closed_or_revoked_grant_fails_with_enoent) {
    const Domain domain;
    const std::uint32_t closed_id = domain.create_grant().id;
    const Grant grant = domain.create_grant();
    CHECK_NE(grant.id, closed_id);
    CHECK_FAILS(domain.revoke(closed_id), ENOENT);
    CHECK_OK(domain.revoke(grant.id));
    CHECK_FAILS(domain.revoke(grant.id), ENOENT);
}

TEST(revocation, unpin_zaps_every_grant) {
    const Fixture fixture;
    const Mapping first = fixture.grant.map(0, page_bytes);
    const Mapping second = fixture.domain.create_grant().map(0, page_bytes, PROT_READ);
    first[0] = 'a';
    CHECK_EQ(second[0], 'a');
    CHECK_OK(fixture.domain.unpin(0));
    CHECK_EQ(first[0], 0);
    CHECK_EQ(second[0], 0);
}

TEST(revocation, unpinning_stops_traffic) {
    check_under_traffic([](Fixture& fixture) { CHECK_OK(fixture.domain.unpin(0)); });
}

TEST(revocation, revoking_stops_traffic) {
    check_under_traffic(
        [](Fixture& fixture) { CHECK_OK(fixture.domain.revoke(fixture.grant.id)); });
}

TEST(revocation, closing_the_domain_stops_traffic) {
    check_under_traffic([](Fixture& fixture) { fixture.domain.file.close(); });
}

TEST(revocation, does_not_wait_for_a_stopped_peer) {
    const Fixture fixture;
    harness::Peer copier([&](harness::PeerSocket& owner) {
        const Mapping source = make_filled_memory(mib, 'x');
        while (!owner.has_pending_input()) {
            CHECK(fixture.grant.write(0, source.data(), mib) == 0 || errno == ENOENT);
        }
    });
    for (int round = 0; round < 20; ++round) {
        CHECK(harness::wait_until([&] { return fixture.memory[0] == 'x'; }));
        copier.stop();
        CHECK_OK(fixture.domain.unpin(0));
        fixture.memory[0] = 0;
        CHECK_OK(fixture.domain.pin(fixture.memory));
        copier.resume();
    }
}

TEST(revocation, unpin_does_not_wait_for_copy_blocked_in_fault) {
    check_with_blocked_copy(ENOENT, [](Fixture& fixture) { CHECK_OK(fixture.domain.unpin(0)); });
}

TEST(revocation, revoke_does_not_wait_for_copy_blocked_in_fault) {
    check_with_blocked_copy(
        ENODEV, [](Fixture& fixture) { CHECK_OK(fixture.domain.revoke(fixture.grant.id)); });
}

TEST(revocation, blocked_copy_does_not_resume_in_new_region) {
    check_with_blocked_copy(ENOENT, [](Fixture& fixture) {
        CHECK_OK(fixture.domain.unpin(0));
        CHECK_OK(fixture.domain.pin(fixture.memory));
    });
}

TEST(revocation, peer_blocked_in_copy_can_be_killed) {
    require_root();
    const Fixture fixture;
    harness::Peer peer([&](harness::PeerSocket& owner) {
        const BlockingPage blocking_page;
        std::thread copier(
            [&] { CHECK_OK(fixture.grant.write(0, blocking_page.data(), page_bytes)); });
        blocking_page.wait_for_fault();
        owner.wait_at_barrier();
        copier.join();
    });
    peer.wait_at_barrier();
    peer.kill();
    CHECK_OK(fixture.domain.unpin(0));
}

TEST(revocation, racing_faults_leave_no_stale_page) {
    const Domain domain;
    const Grant grant = domain.create_grant();
    const Mapping grant_mapping = grant.map(0, 64 * page_bytes);
    const Mapping memories[] = {make_filled_memory(64 * page_bytes, 'a'),
                                make_filled_memory(64 * page_bytes, 'b')};
    const std::jthread store_thread([&](const std::stop_token& stop) {
        for (std::size_t i = 0; !stop.stop_requested(); ++i)
            grant_mapping[i % 64 * page_bytes + 1] = 't';
    });
    for (std::size_t round = 0; round < 1000; ++round) {
        CHECK_OK(domain.pin(memories[round % 2]));
        for (std::size_t i = 0; i < 64; ++i)
            CHECK_EQ(grant_mapping[i * page_bytes], memories[round % 2][0]);
        CHECK_OK(domain.unpin(0));
        CHECK_EQ(grant_mapping[round % 64 * page_bytes], 0);
    }
}
