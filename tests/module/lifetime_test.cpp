// Fork, exec and exit.
#include <fcntl.h>

#include <csignal>
#include <functional>
#include <thread>

#include "harness/peer.h"
#include "harness/runner.h"
#include "module/support/counters.h"
#include "module/support/driver.h"
#include "module/support/process.h"

namespace {

// The owner forks a child that inherits all its descriptors, and then calls `terminate_owner`.
void check_domain_shutdown(const std::function<void()>& terminate_owner,
                           const std::function<void(harness::Peer&)>& wait_for_owner) {
    const std::size_t pinned_before = get_system_pinned_pages();
    harness::Peer owner([&](harness::PeerSocket& test) {
        const Domain domain;
        const Mapping memory = make_filled_memory(mib, 'a');
        CHECK_OK(domain.pin(memory));
        CHECK_OK(fcntl(domain.file.get(), F_SETFD, 0));
        if (CHECK_OK(fork()) == 0) pause();
        test.send_descriptor(domain.create_grant().file.get());
        test.wait_at_barrier();
        terminate_owner();
    });
    const Grant grant{Descriptor(owner.receive_descriptor())};
    const Mapping grant_mapping = grant.map(0, mib);
    CHECK_EQ(grant_mapping.count('a'), mib);
    owner.wait_at_barrier();

    wait_for_owner(owner);
    CHECK_EQ(grant_mapping.count('a'), 0);
    grant_mapping.fill('b');
    CHECK_FAILS(grant.write(0, "b", 1), ENODEV);
    CHECK_EQ(find_domains(owner.get_pid()).size(), 0);
    CHECK(wait_for_pinned_pages(pinned_before));
}

// Pins, maps and copies in a loop, in its own domain and through its peer's grant.
[[noreturn]] void pin_and_copy_forever(harness::PeerSocket& test) {
    const Domain domain;
    const Mapping memory(mib);
    test.send_descriptor(domain.create_grant().file.get());
    const Grant peer_grant{Descriptor(test.receive_descriptor())};
    test.wait_at_barrier();
    for (;;) {
        CHECK_OK(domain.pin(memory));
        const Mapping grant_mapping = peer_grant.map(0, mib);
        CHECK(peer_grant.write(0, grant_mapping.data() + mib / 2, mib / 2) == 0 ||
              errno == ENOENT || errno == ENODEV);
        CHECK_OK(domain.unpin(0));
    }
}

void read_proc_until_exit(const std::string& directory) {
    for (bool alive = true; alive;) {
        for (const char* name : {"/smaps", "/numa_maps", "/environ", "/status"}) {
            const int file = open((directory + name).c_str(), O_RDONLY | O_CLOEXEC);
            alive = file >= 0;
            char text[4096];
            while (alive && read(file, text, sizeof text) > 0) continue;
            if (alive) close(file);
        }
    }
}

}  // namespace

TEST(lifetime, domain_shuts_down_when_owner_exits) {
    check_domain_shutdown([] { _exit(0); }, [](harness::Peer& owner) { owner.join(); });
}

TEST(lifetime, domain_shuts_down_when_owner_is_killed) {
    check_domain_shutdown([] { pause(); }, [](harness::Peer& owner) { owner.kill(); });
}

TEST(lifetime, domain_shuts_down_when_owner_execs) {
    const auto wait_for_exec = [](harness::Peer& owner) {
        const std::string name = "/proc/" + std::to_string(owner.get_pid()) + "/comm";
        CHECK(harness::wait_until([&] { return read_file(name) == "sleep\n"; }));
        // Reading comm may briefly hold a reference to the old mm.
        CHECK(harness::wait_until([&] { return find_domains(owner.get_pid()).empty(); }));
        owner.kill();
    };
    check_domain_shutdown([] { execl("/bin/sleep", "sleep", "100", nullptr); }, wait_for_exec);
}

TEST(lifetime, domain_outlives_the_thread_that_opened_it) {
    int descriptor = -1;
    const Mapping memory = make_filled_memory(page_bytes, 'a');
    std::thread([&] {
        const Domain domain;
        CHECK_OK(domain.pin(memory));
        descriptor = dup(domain.file.get());
    }).join();
    const Domain domain{Descriptor(descriptor)};
    CHECK_EQ(domain.create_grant().map(0, page_bytes)[0], 'a');
}

TEST(lifetime, forked_child_cannot_use_or_shut_down_the_domain) {
    Domain domain;
    const Grant grant = domain.create_grant();
    const Mapping memory = make_filled_memory(page_bytes, 'a');
    CHECK_OK(domain.pin(memory));
    harness::Peer([&](harness::PeerSocket&) {
        pinbell_create request{};
        CHECK_FAILS(domain.pin(memory, page_bytes), EPERM);
        CHECK_FAILS(domain.unpin(0), EPERM);
        CHECK_FAILS(domain.revoke(grant.id), EPERM);
        CHECK_FAILS(ioctl(domain.file.get(), PINBELL_GRANT_CREATE, &request), EPERM);
        CHECK_FAILS(ioctl(domain.file.get(), PINBELL_DOORBELL_CREATE, &request), EPERM);
        domain.file.close();
    }).join();
    CHECK_EQ(grant.map(0, page_bytes)[0], 'a');
}

TEST(lifetime, forked_child_inherits_no_mapping) {
    const Domain domain;
    const Doorbell doorbell = domain.create_doorbell();
    const Grant grant = domain.create_grant();
    const Mapping mappings[] = {grant.map(0, page_bytes), grant.map_doorbell(doorbell.id),
                                doorbell.map()};
    for (const Mapping& mapping : mappings) CHECK(is_mapped(mapping.data()));
    harness::Peer([&](harness::PeerSocket&) {
        for (const Mapping& mapping : mappings) CHECK(!is_mapped(mapping.data()));
    }).join();
}

TEST(lifetime, forked_child_gets_a_snapshot_of_a_region) {
    const Domain domain;
    const Mapping memory = make_filled_memory(page_bytes, 'a');
    CHECK_OK(domain.pin(memory));
    harness::Peer child([&](harness::PeerSocket& parent) {
        parent.wait_at_barrier();
        CHECK_EQ(memory[0], 'a');
    });
    memory[1] = 'b';
    CHECK_OK(domain.create_grant().write(0, "c", 1));
    CHECK_EQ(memory[0], 'c');
    child.wait_at_barrier();
}

TEST(lifetime, grant_lasts_until_it_is_closed_and_unmapped) {
    const Domain domain;
    const Mapping memory = make_filled_memory(page_bytes, 'a');
    CHECK_OK(domain.pin(memory));
    Mapping grant_mapping = domain.create_grant().map(0, page_bytes);
    CHECK_EQ(grant_mapping[0], 'a');
    CHECK_EQ(get_counter(PINBELL_ATTR_GRANTS), 1);
    grant_mapping.unmap();
    CHECK_EQ(get_counter(PINBELL_ATTR_GRANTS), 0);
}

TEST(lifetime, killing_mutually_mapped_peers_during_proc_reads_leaks_no_pin) {
    const std::size_t pinned_before = get_system_pinned_pages();
    for (int round = 0; round < 20; ++round) {
        harness::Peer left(pin_and_copy_forever);
        harness::Peer right(pin_and_copy_forever);
        left.send_descriptor(Descriptor(right.receive_descriptor()).get());
        right.send_descriptor(Descriptor(left.receive_descriptor()).get());
        left.wait_at_barrier();
        right.wait_at_barrier();
        const std::jthread reader(read_proc_until_exit, "/proc/" + std::to_string(left.get_pid()));
        harness::sleep_ms(round);
        CHECK_OK(kill(right.get_pid(), SIGKILL));
        left.kill();
        CHECK_EQ(right.wait_for_exit(), SIGKILL);
    }
    CHECK(wait_for_pinned_pages(pinned_before));
}

TEST(lifetime, inherited_doorbell_mapping_faults_again_in_child) {
    const Domain domain;
    const Mapping grant_mapping = domain.create_grant().map_doorbell(0);
    grant_mapping[0] = 'a';
    if (madvise(grant_mapping.data(), page_bytes, MADV_DOFORK) != 0) return CHECK_EQ(errno, EINVAL);
    harness::Peer([&](harness::PeerSocket&) { CHECK_EQ(grant_mapping[0], 'a'); }).join();
    CHECK_EQ(get_counter(PINBELL_ATTR_SCRATCH_FAULTS), 2);
}
