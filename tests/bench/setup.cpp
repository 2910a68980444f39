// Opening, connecting and registering.
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "bench/samples.h"
#include "harness/fd_passing.h"

namespace bench {
namespace {

template <class Value>
struct Timed {
    Value value;
    double ns;
};

TEST(setup, opening) {
    for (int round = 0; round < 41; ++round) {
        harness::Peer([](harness::PeerSocket&) {
            print_sample("open the device, in a new process", "us", measure_ns(open_device) / 1000);
        }).join();
    }
}

/// Both ends, from RESET until a write has completed. Excludes the fixture's own IPC.
double measure_connect_us(Endpoint& local, RemoteEndpoint& remote) {
    const Qp local_qp = local.create_qp(local.cq);
    const auto [remote_address, remote_ns] =
        remote.run_task([to = local_qp.address](Endpoint& endpoint) {
            const Qp qp = endpoint.create_qp(endpoint.cq);
            return Timed<QpAddress>{qp.address, measure_ns([&] { qp.connect(to); })};
        });
    return remote_ns / 1000 + measure_ns([&, &remote_address = remote_address] {
                                  local_qp.connect(remote_address);
                                  local_qp.post_and_wait(make_rdma_write(local.memory.get_word(),
                                                                         remote.memory.get_word()));
                              }) / 1000;
}

/// The minimal connection setup: each side connects to the other, and passes it a page and a
/// doorbell. One thread runs both sides, which excludes wake-ups. Process exit frees the resources.
double measure_minimal_handshake_us() {
    sockaddr_un name{.sun_family = AF_UNIX};
    auto* address = reinterpret_cast<sockaddr*>(&name);
    socklen_t length = sizeof name;
    const int listener = CHECK_OK(socket(AF_UNIX, SOCK_SEQPACKET, 0));
    CHECK_OK(bind(listener, address, sizeof name.sun_family));
    CHECK_OK(getsockname(listener, address, &length));
    CHECK_OK(listen(listener, 1));
    const auto touch = [](int file) {
        *static_cast<volatile char*>(CHECK_OK(mmap(nullptr, 1, PROT_WRITE, MAP_SHARED, file, 0))) =
            1;
    };
    const auto connect_and_pass_fds = [&] {
        int passed[] = {CHECK_OK(memfd_create("ring", 0)), CHECK_OK(eventfd(0, 0))};
        CHECK_OK(ftruncate(passed[0], 1));
        touch(passed[0]);
        const int client_socket = CHECK_OK(socket(AF_UNIX, SOCK_SEQPACKET, 0));
        CHECK_OK(connect(client_socket, address, length));
        char byte = 0;
        CHECK(harness::send_with_fds(client_socket, &byte, 1, passed));
        CHECK_OK(harness::receive_with_fds(CHECK_OK(accept(listener, nullptr, nullptr)), &byte, 1,
                                           passed));
        touch(passed[0]);
    };
    return (measure_ns(connect_and_pass_fds) + measure_ns(connect_and_pass_fds)) / 1000;
}

TEST(setup, connecting) {
    for (int round = 0; round < 21; ++round) {
        harness::Peer([](harness::PeerSocket&) {
            RemoteEndpoint remote;
            Endpoint local;
            const double first_us = measure_connect_us(local, remote);
            print_sample("connect the first queue pair to a process", "us", first_us, "a bare loop",
                         measure_minimal_handshake_us());
            print_sample("connect a further queue pair", "us", measure_connect_us(local, remote));
        }).join();
    }
}

/// The owner has touched its memory; the peer then writes a word to each 256 KiB.
double measure_registration_ms(const char* device, int advice, bool should_touch) {
    constexpr size_t length = 1024 * mib;
    harness::Peer child([=](harness::PeerSocket& parent) {
        CHECK(select_device(device));
        settings.gid_index = is_pinbell_device() ? 0 : 1;
        auto [remote, local] = EndpointPair();
        const auto [target, registration_ns] = remote.run_task([=](Endpoint& endpoint) {
            void* memory =
                mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            madvise(memory, length, advice);
            CHECK_OK(madvise(memory, length, MADV_POPULATE_WRITE));
            const auto start = Clock::now();
            const Span registered = endpoint.register_memory(make_span(memory, length));
            return Timed<Span>{registered, get_elapsed_ns(start)};
        });
        const auto touch = [&, &local = local, &target = target] {
            for (size_t offset = 0; should_touch && offset < length; offset += 256 * kib)
                local.qp.post_and_wait(
                    make_rdma_write(local.memory.get_word(), target.subspan(offset, 8)));
        };
        parent.send((registration_ns + measure_ns(touch)) / 1e6);
    });
    return child.receive<double>();
}

TEST(in_vm, registering) {
    for (const auto& [pages, advice] :
         {std::pair("small", MADV_NOHUGEPAGE), {"huge", MADV_HUGEPAGE}}) {
        for (int round = 0; round < 5; ++round) {
            print_sample(std::string("VM: register and first touch 1 GiB of ") + pages + " pages",
                         "ms", measure_registration_ms("pinbell0", advice, true),
                         "Soft-RoCE's registration",
                         measure_registration_ms("rxe0", advice, false));
        }
    }
}

}  // namespace
}  // namespace bench
