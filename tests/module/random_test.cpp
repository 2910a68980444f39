// Seeded random calls from several unprivileged, multithreaded processes that share descriptors.
#include <sys/resource.h>
#include <sys/socket.h>

#include <list>
#include <thread>

#include "harness/peer.h"
#include "module/support/process.h"
#include "module/support/random_caller.h"

namespace {

constexpr std::uint64_t process_count = 4;

void run_random_calls(std::uint64_t index, CallStats& stats, const int (&fd_sockets)[2],
                      harness::PeerSocket& test) {
    set_limit(RLIMIT_MEMLOCK, 16 * page_table_span_bytes);
    switch_user(index % 2 == 0 ? first_user : second_user);
    const ProtectionZones zones;
    const SharedState state{zones, stats, get_family_id(), {fd_sockets[0], fd_sockets[1]}};
    const auto run = [&](std::uint64_t stream) {
        RandomCaller caller(state, stream);
        while (stats.calls < harness::get_round_count(20'000)) caller.run_random_operation();
    };
    RandomCaller::install_fault_handlers();
    std::thread second(run, process_count + index);
    run(index);
    second.join();
    test.wait_at_barrier();
    test.wait_for_eof();  // until every process has stopped calling
    zones.expect_intact();
}

}  // namespace

TEST(random, calls_preserve_isolation_and_leak_no_pin) {
    const std::size_t pinned_before = get_system_pinned_pages();
    const Mapping shared(-1, 0, sizeof(CallStats), read_write, MAP_SHARED | MAP_ANONYMOUS);
    CallStats& stats = *reinterpret_cast<CallStats*>(shared.data());
    int fd_sockets[2];
    CHECK_OK(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, fd_sockets));
    {
        std::list<harness::Peer> callers;
        for (std::uint64_t i = 0; i < process_count; ++i)
            callers.emplace_back(
                [&](harness::PeerSocket& test) { run_random_calls(i, stats, fd_sockets, test); });
        for (harness::Peer& caller : callers) caller.wait_at_barrier();
    }
    CHECK(wait_for_pinned_pages(pinned_before));
    CHECK_EQ(dump_domains().size(), 0);

    for (std::size_t i = 0; i < RandomCaller::operations.size(); ++i) {
        const harness::ScopedTrace trace("%s", RandomCaller::operations[i].name);
        CHECK_LT(0, stats.successes[i].load());
    }
    CHECK_LT(0, stats.read_only_bytes_seen.load());
}
