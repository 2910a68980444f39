// Closing, unmapping, unpinning, revoking and exiting: in every order, and concurrently.
#include <algorithm>
#include <array>
#include <barrier>
#include <functional>
#include <thread>

#include "harness/peer.h"
#include "harness/seeded_random.h"
#include "module/support/driver.h"
#include "module/support/process.h"

namespace {

using Step = std::function<void()>;

template <std::size_t count>
void for_each_order(const std::function<void(const std::array<int, count>&)>& visit) {
    std::array<int, count> order{};
    for (std::size_t i = 0; i < count; ++i) order[i] = static_cast<int>(i);
    do {
        visit(order);
    } while (std::next_permutation(order.begin(), order.end()));
}

void run_concurrently(const std::vector<Step>& steps, harness::SeededRandom& random) {
    std::barrier start(static_cast<std::ptrdiff_t>(steps.size()));
    std::vector<std::jthread> threads;
    threads.reserve(steps.size());
    for (const Step& step : steps) {
        threads.emplace_back([&, yields = random.draw_below(4)] {
            start.arrive_and_wait();
            for (std::uint64_t i = 0; i < yields; ++i) sched_yield();
            step();
        });
    }
}

// Executes the steps that the test sends, and exits at EOF.
void run_owner(harness::PeerSocket& test) {
    Domain domain;
    const Mapping memory = make_filled_memory(2 * page_bytes, 'a');
    CHECK_OK(domain.pin(memory));
    Grant grant = domain.create_grant();
    test.send_descriptor(grant.file.get());
    grant.file.close();
    while (test.wait_for_message()) {
        const char step = test.receive<char>();
        if (step == 'p') static_cast<void>(domain.unpin(0));
        if (step == 'r') static_cast<void>(domain.revoke(grant.id));
        if (step == 'c') domain.file.close();
        test.send(step);
    }
    _exit(0);
}

}  // namespace

TEST(order, descriptors_and_mappings_can_be_released_in_any_order) {
    const Mapping memory = make_filled_memory(page_bytes, 'a');
    for_each_order<6>([&](const auto& order) {
        Domain domain;
        Grant grant = domain.create_grant();
        Doorbell doorbell = domain.create_doorbell();
        Mapping mappings[] = {grant.map(0, page_bytes), grant.map_doorbell(doorbell.id),
                              doorbell.map()};
        Descriptor* const files[] = {&domain.file, &grant.file, &doorbell.file};
        CHECK_OK(domain.pin(memory));
        for (const int step : order) {
            for (const Mapping& mapping : mappings) {
                if (mapping.size() != 0) mapping[1] = 'b';
            }
            if (mappings[0].size() != 0) CHECK_EQ(mappings[0][0], domain.file.get() < 0 ? 0 : 'a');
            step < 3 ? files[step]->close() : mappings[step - 3].unmap();
        }
    });
    CHECK_EQ(get_pinned_bytes(), 0);
}

TEST(order, owner_and_peer_teardown_can_interleave_in_any_order) {
    constexpr char steps[] = "prcxgw";  // unpin, revoke, close, exit; close the grant, unmap
    const std::size_t pinned_before = get_system_pinned_pages();
    for_each_order<6>([&](const auto& order) {
        // The owner's steps after its exit are skipped, so one permutation of them suffices.
        std::vector<int> skipped_steps(std::ranges::find(order, 3), order.end());
        std::erase_if(skipped_steps, [](int step) { return step >= 3; });
        if (!std::ranges::is_sorted(skipped_steps)) return;

        harness::Peer owner(run_owner);
        Grant grant{Descriptor(owner.receive_descriptor())};
        Mapping grant_mapping = grant.map(0, 2 * page_bytes);
        bool granted = true;
        for (const int index : order) {
            const char step = steps[index];
            if (step == 'g') grant.file.close();
            if (step == 'w') grant_mapping.unmap();
            if (step == 'x') owner.join();
            if (index < 3 && !owner.has_ended()) owner.exchange(step);
            granted &= index > 3;
            if (grant_mapping.size() != 0) CHECK_EQ(grant_mapping[page_bytes], granted ? 'a' : 0);
            if (grant.file.get() >= 0) CHECK_EQ(grant.write(0, "a", 1) == 0, granted);
        }
    });
    CHECK(wait_for_pinned_pages(pinned_before));
}

TEST(race, concurrent_teardown_leaves_no_page_mapped) {
    harness::SeededRandom random;
    const Mapping memory = make_filled_memory(16 * page_bytes, 'a');
    for (std::uint64_t round = harness::get_round_count(60); round != 0; --round) {
        Domain domain;
        // The ioctls use duplicates that no concurrent step closes, so an fd cannot be reused under
        // them.
        Domain owner{Descriptor(dup(domain.file.get()))};
        const Grant open_grant = domain.create_grant();
        Grant grant = domain.create_grant();
        Doorbell doorbell = domain.create_doorbell();
        const Mapping observed_mapping = open_grant.map(0, memory.size());
        const Mapping doorbell_mapping = open_grant.map_doorbell(doorbell.id);
        Mapping grant_mapping = grant.map(0, memory.size());
        CHECK_OK(domain.pin(memory));
        const bool should_unpin = random.is_one_in(2);
        const bool should_revoke = random.is_one_in(2);
        run_concurrently({[&] { domain.file.close(); }, [&] { grant.file.close(); },
                          [&] { doorbell.file.close(); },
                          [&] {
                              grant_mapping[page_bytes] = 'a';
                              grant_mapping.unmap();
                          },
                          [&] {
                              if (should_unpin) CHECK_OK(owner.unpin(0));
                              if (should_revoke) CHECK_OK(owner.revoke(open_grant.id));
                              static_cast<void>(owner.revoke(grant.id));
                              owner.file.close();
                          },
                          [&] {
                              doorbell_mapping[0] =
                                  static_cast<char>(observed_mapping[3 * page_bytes] == 'b');
                              static_cast<void>(open_grant.ring(doorbell.id));
                              static_cast<void>(open_grant.write(0, memory.data(), memory.size()));
                          }},
                         random);
        CHECK_EQ(observed_mapping.count('a'), 0);
        CHECK_EQ(get_pinned_bytes(), 0);
    }
    CHECK_EQ(memory.count('a'), memory.size());
}

TEST(race, exit_or_exec_during_owner_ioctls_leaks_no_pin) {
    harness::SeededRandom random;
    const std::size_t pinned_before = get_system_pinned_pages();
    for (std::uint64_t round = harness::get_round_count(20); round != 0; --round) {
        const bool should_exec = random.is_one_in(2);
        const auto delay_us = static_cast<useconds_t>(random.draw_size(5000));
        harness::Peer owner([&](harness::PeerSocket& test) {
            const Domain domain;
            const Mapping memory = make_filled_memory(mib, 'a');
            CHECK_OK(domain.pin(memory));
            test.send_descriptor(domain.create_grant().file.get());
            for (const std::size_t offset : {mib, 2 * mib}) {
                std::thread([&, offset] {
                    for (;;) {
                        CHECK_OK(domain.pin(memory, offset));
                        domain.create_grant().map(offset, mib)[0] = 'a';
                        domain.create_doorbell().map()[0] = 1;
                        CHECK_OK(domain.unpin(offset));
                    }
                }).detach();
            }
            usleep(delay_us);
            if (should_exec) execl("/bin/true", "true", nullptr);
            _exit(0);
        });
        const Grant grant{Descriptor(owner.receive_descriptor())};
        const Mapping grant_mapping = grant.map(0, 3 * mib);
        for (char byte = 0; grant.read(0, &byte, 1) == 0;)
            byte = grant_mapping[random.draw_below(3 * mib)];
        owner.join();
        CHECK(harness::wait_until([&] { return grant_mapping.count('a') == 0; }));
    }
    CHECK(wait_for_pinned_pages(pinned_before));
}
