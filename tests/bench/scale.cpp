// Many queue pairs, regions and processes, and the cost of an idle process.
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <list>
#include <span>
#include <vector>

#include "bench/ping_pong.h"

namespace bench {
namespace {

constexpr int qp_count = 10'000;
constexpr size_t region_count = 100'000;

void set_default_descriptor_limit() {
    const rlimit limit{1024, 1024};
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
}

double get_resident_kib() {
    size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return static_cast<double>(pages * getpagesize()) / kib;
}

void register_regions(Endpoint& endpoint) {
    const Span memory = endpoint.map_memory(region_count * 64);
    for (size_t i = 0; i < region_count; ++i) endpoint.register_memory(memory.get_slot(i, 64));
}

/// Creates qp_count QP pairs. Each has sent a message in both directions, and has a receive posted.
void create_idle_qps(EndpointPair& endpoints, const PingPong& ping_pong) {
    const auto create_idle_qp = [](Endpoint& endpoint, const PingPongEnd& end) {
        return endpoint.create_qp(endpoint.cq, Cq{end.qp.raw->recv_cq}, {.queue_depth = 128});
    };
    const auto send_word = [](Endpoint& endpoint, const Qp& qp) {
        qp.post_and_wait(make_send(endpoint.memory.get_word()));
    };
    for (int i = 0; i < qp_count; ++i) {
        const Qp local_qp = create_idle_qp(endpoints.local, ping_pong.local_end);
        const Qp remote_qp =
            endpoints.remote.run_task([=, end = ping_pong.remote_end](Endpoint& endpoint) {
                const Qp qp = create_idle_qp(endpoint, *end);
                qp.connect(local_qp.address);
                for (int count = 0; count < 2; ++count) qp.post_recv(endpoint.memory);
                return qp;
            });
        local_qp.connect(remote_qp.address);
        for (int count = 0; count < 2; ++count) local_qp.post_recv(endpoints.local.memory);
        send_word(endpoints.local, local_qp);
        endpoints.remote.run_task([=](Endpoint& endpoint) {
            send_word(endpoint, remote_qp), Cq{remote_qp.raw->recv_cq}.expect_completion();
        });
        Cq{local_qp.raw->recv_cq}.expect_completion();
    }
}

TEST(scale, queue_pairs_and_regions) {
    set_default_descriptor_limit();
    harness::Peer baseline([](harness::PeerSocket& parent) {
        PinnedPair pinned;
        PingPong ping_pong(pinned.endpoints, {.max_sge = 1});
        while (parent.receive<bool>()) parent.send(ping_pong.measure_one_way_ns());
    });
    PinnedPair pinned;
    PingPong ping_pong(pinned.endpoints, {.max_sge = 1});
    const double before_kib = get_resident_kib();
    create_idle_qps(pinned.endpoints, ping_pong);
    print_sample("resident for an idle queue pair", "KiB",
                 (get_resident_kib() - before_kib) / qp_count);
    register_regions(pinned.endpoints.local);
    pinned.endpoints.remote.run_task([](Endpoint& endpoint) { register_regions(endpoint); });
    for (int round = 0; round < 41; ++round) {
        baseline.send(true);
        const auto baseline_ns = baseline.receive<double>();
        print_sample("8 B send among 10,000 QPs and 100,000 regions", "ns",
                     ping_pong.measure_one_way_ns(), "one of each", baseline_ns);
    }
    baseline.send(false);
}

/// Sends to each peer in turn, and busy-polls.
class AllToAllMember {
public:
    static constexpr int window = 64;

    AllToAllMember(int size, size_t message_bytes)
        : message_bytes_(message_bytes),
          endpoint_({.memory_bytes = 128 * kib, .cq_depth = 2 * window * size}),
          outstanding_sends_(size) {
        for (int i = 0; i < size; ++i)
            qps.push_back(endpoint_.create_qp(
                endpoint_.cq, {.queue_depth = window, .max_sge = 1, .timeout = 20}));
    }

    void connect(int peer, const QpAddress& address) {
        qps[peer].connect(address);
        for (int i = 0; i < window; ++i) receive_from(peer);
        peers_.push_back(peer);
    }

    /// Returns the number of messages received from `start` to `end`.
    uint64_t exchange_messages(Clock::time_point start, Clock::time_point end) {
        uint64_t count = 0;
        for (Clock::time_point now; (now = Clock::now()) < end;) {
            for (const int peer : peers_) send_to(peer);
            const int receive_count = poll_completions();
            if (now >= start) count += receive_count;
        }
        return count;
    }

    std::vector<Qp> qps;

private:
    void receive_from(int peer) const {
        ibv_sge sge = endpoint_.memory.get_slot(1, message_bytes_).to_sge();
        ibv_recv_wr request{.wr_id = static_cast<uint64_t>(peer), .sg_list = &sge, .num_sge = 1};
        if (ibv_recv_wr* bad = nullptr; ibv_post_recv(qps[peer].raw, &request, &bad) != 0)
            std::abort();
    }

    void send_to(int peer) {
        ibv_sge bytes = endpoint_.memory.first(message_bytes_).to_sge();
        ibv_send_wr request{.wr_id = static_cast<uint64_t>(peer),
                            .sg_list = &bytes,
                            .num_sge = 1,
                            .opcode = IBV_WR_SEND,
                            .send_flags = IBV_SEND_SIGNALED};
        for (ibv_send_wr* bad = nullptr; outstanding_sends_[peer] < window;
             ++outstanding_sends_[peer])
            if (ibv_post_send(qps[peer].raw, &request, &bad) != 0) std::abort();
    }

    int poll_completions() {
        std::array<ibv_wc, 64> completions;
        int receive_count = 0;
        for (size_t count = completions.size(); count == completions.size();) {
            count = ibv_poll_cq(endpoint_.cq.raw, completions.size(), completions.data());
            for (const ibv_wc& completion : std::span(completions).first(count)) {
                if (completion.status != IBV_WC_SUCCESS) std::abort();
                const auto peer = static_cast<int>(completion.wr_id);
                if (completion.opcode == IBV_WC_RECV)
                    receive_from(peer), ++receive_count;
                else
                    --outstanding_sends_[peer];
            }
        }
        return receive_count;
    }

    size_t message_bytes_;
    Endpoint endpoint_;
    std::vector<int> outstanding_sends_;
    std::vector<int> peers_;
};

double measure_all_to_all_gb_per_s(int size, size_t message_bytes) {
    using namespace std::chrono_literals;
    std::list<harness::Peer> members;
    for (int rank = 0; rank < size; ++rank) {
        members.emplace_back([=](harness::PeerSocket& parent) {
            AllToAllMember participant(size, message_bytes);
            for (const Qp& qp : participant.qps) parent.send(qp.address);
            for (int peer = 0; peer < size; ++peer) {
                if (const auto address = parent.receive<QpAddress>(); peer != rank)
                    participant.connect(peer, address);
            }
            parent.wait_at_barrier();
            const auto start = parent.receive<Clock::time_point>();
            parent.send(participant.exchange_messages(start, start + 1s));
            parent.wait_at_barrier();
        });
    }
    std::vector<QpAddress> addresses;
    for (harness::Peer& member : members) {
        for (int peer = 0; peer < size; ++peer) addresses.push_back(member.receive<QpAddress>());
    }
    for (int rank = 0; harness::Peer& member : members) {
        for (int peer = 0; peer < size; ++peer) member.send(addresses[peer * size + rank]);
        ++rank;
    }
    for (harness::Peer& member : members) member.wait_at_barrier();
    const auto start = Clock::now() + (size > 2 ? 4s : 1s);  // warm-up, to fault in the rings
    for (harness::Peer& member : members) member.send(start);
    uint64_t count = 0;
    for (harness::Peer& member : members) count += member.receive<uint64_t>();
    for (harness::Peer& member : members) member.wait_at_barrier();
    return static_cast<double>(count * message_bytes) / 1e9;
}

void compare_process_counts(const std::string& title, size_t message_bytes, MemoryKind memory) {
    set_default_descriptor_limit();
    settings.memory = memory;
    for (int round = 0; round < 3; ++round)
        print_sample("64 processes, all to all: " + title, "GB/s",
                     measure_all_to_all_gb_per_s(64, message_bytes), "two processes",
                     measure_all_to_all_gb_per_s(2, message_bytes));
}

TEST(all_to_all, small_sends) {
    compare_process_counts("8 B sends", 8, MemoryKind::ordinary);
}

TEST(all_to_all, mapped) {
    compare_process_counts("4 KiB sends, mapped", 4 * kib, MemoryKind::memfd);
    compare_process_counts("64 KiB sends, mapped", 64 * kib, MemoryKind::memfd);
}

TEST(all_to_all, ordinary) {
    compare_process_counts("4 KiB sends, ordinary memory", 4 * kib, MemoryKind::ordinary);
    compare_process_counts("64 KiB sends, ordinary memory", 64 * kib, MemoryKind::ordinary);
}

TEST(scale, idle) {
    const auto count_context_switches = [] {
        rusage all{};
        rusage own{};
        getrusage(RUSAGE_SELF, &all);
        getrusage(RUSAGE_THREAD, &own);
        return static_cast<double>(all.ru_nvcsw - own.ru_nvcsw);
    };
    auto [remote, local] = EndpointPair({.has_channel = true});
    expect_traffic_succeeds(local, remote);
    local.cq.arm();
    harness::sleep_ms(100);
    const double before = count_context_switches();
    harness::sleep_ms(2000);
    print_sample("an idle process's wake-ups in 2 s", "times", count_context_switches() - before);
}

}  // namespace
}  // namespace bench
