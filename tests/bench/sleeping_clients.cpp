// Clients that sleep on a completion channel send to one server, which polls an SRQ.
#include <sys/eventfd.h>
#include <sys/mman.h>

#include <atomic>
#include <list>
#include <span>

#include "bench/samples.h"
#include "verbs/fixture/traffic.h"

namespace bench {
namespace {

constexpr std::uint32_t srq_depth = 4096;

/// Sends one message at a time, until the process is killed.
[[noreturn]] void send_forever(Endpoint& client) {
    for (const WorkRequest request = make_send(client.memory.first(64));;) {
        client.cq.arm();
        client.qp.post(request);
        ibv_cq* cq = nullptr;
        void* unused = nullptr;
        CHECK_OK(ibv_get_cq_event(client.cq.raw->channel, &cq, &unused));
        ibv_ack_cq_events(cq, 1);
        client.cq.expect_completion();
    }
}

/// Returns thousands of messages per second.
double serve_clients(int client_count) {
    std::list<RemoteEndpoint> clients;
    for (int i = 0; i < client_count; ++i)
        clients.emplace_back(EndpointConfig{.has_channel = true, .timeout = 20});
    Endpoint server({.cq_depth = 2 * srq_depth, .max_sge = 1, .srq_depth = srq_depth});
    for (std::uint32_t i = 0; i < srq_depth; ++i) server.srq.post_recv(server.memory);
    for (RemoteEndpoint& client : clients) connect_srq_sender(server, client);
    for (RemoteEndpoint& client : clients)
        client.start_task([](Endpoint& endpoint) { send_forever(endpoint); });
    const auto receive_for = [&](std::chrono::milliseconds duration) {
        double message_count = 0;
        for (const auto end = Clock::now() + duration; Clock::now() < end;) {
            if (ibv_wc completion; ibv_poll_cq(server.cq.raw, 1, &completion) == 1) {
                CHECK_EQ(completion.status, IBV_WC_SUCCESS);
                server.srq.post_recv(server.memory);
                ++message_count;
            }
        }
        return message_count / static_cast<double>(duration.count());
    };
    receive_for(std::chrono::milliseconds(200));
    const double rate = receive_for(std::chrono::seconds(1));
    for (RemoteEndpoint& client : clients) client.process.kill();
    return rate;
}

/// The same without pinbell: each client sets a flag, and sleeps until the server signals it.
double serve_bare_clients(int client_count) {
    struct alignas(64) Client {
        std::atomic<bool> has_request;
        int eventfd;
    };
    const std::span clients(static_cast<Client*>(CHECK_OK(
                                mmap(nullptr, client_count * sizeof(Client), PROT_READ | PROT_WRITE,
                                     MAP_SHARED | MAP_ANONYMOUS, -1, 0))),
                            client_count);
    std::list<harness::Peer> processes;
    for (Client& client : clients) {
        client.eventfd = CHECK_OK(eventfd(0, 0));
        processes.emplace_back([&](harness::PeerSocket&) {
            for (eventfd_t unused = 0;; eventfd_read(client.eventfd, &unused))
                client.has_request = true;
        });
    }
    double message_count = 0;
    for (const auto end = Clock::now() + std::chrono::seconds(1); Clock::now() < end;) {
        for (Client& client : clients) {
            if (!client.has_request) continue;
            client.has_request = false;
            eventfd_write(client.eventfd, 1);
            ++message_count;
        }
    }
    for (harness::Peer& process : processes) process.kill();
    return message_count / 1000;
}

double measure_rate(double (*serve)(int), int client_count) {
    harness::Peer server([=](harness::PeerSocket& parent) { parent.send(serve(client_count)); });
    const auto rate = server.receive<double>();
    server.join();
    return rate;
}

TEST(blocking, clients_of_one_srq) {
    for (int round = 0; round < 5; ++round) {
        print_sample("200 sleeping clients on one SRQ", "k/s", measure_rate(serve_clients, 200),
                     "10 clients", measure_rate(serve_clients, 10));
        print_sample("a bare loop of 200 sleeping clients", "k/s",
                     measure_rate(serve_bare_clients, 200), "10 clients",
                     measure_rate(serve_bare_clients, 10));
    }
}

}  // namespace
}  // namespace bench
