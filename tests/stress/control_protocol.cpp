// The link control protocol: malformed messages, another protocol version, and another user.
#include <fcntl.h>
#include <grp.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <filesystem>
#include <functional>
#include <vector>

#include "harness/fd_passing.h"
#include "harness/seeded_random.h"
#include "stress/fake_peer.h"
#include "stress/warning_capture.h"
#include "verbs/fixture/endpoint.h"
#include "verbs/fixture/resource_usage.h"

namespace sanity {
namespace {

using ControlHeader = FakePeer::ControlHeader;
using pinbell::link::get_process_index;

constexpr EndpointConfig short_timeout_config{.timeout = 8, .retry_count = 1};

// Returns a descriptor of a kind that the library never sends.
int create_invalid_descriptor(FakePeer& fake_peer, harness::SeededRandom& random) {
    int pipe_fds[2];
    switch (random.draw_below(6)) {
        case 0:
            return fake_peer.adopt_descriptor(open("/dev/null", O_RDWR));
        case 1:
            return fake_peer.adopt_descriptor(open("/", O_RDONLY));
        case 2:
            return fake_peer.adopt_descriptor(create_sealed_memfd(random.draw_size(mib) - 1));
        case 3:
            CHECK_OK(ftruncate(
                pipe_fds[0] = fake_peer.adopt_descriptor(memfd_create("unsealed", 0)), 4096 * mib));
            return pipe_fds[0];
        case 4:  // writing to it raises SIGPIPE
            CHECK_OK(pipe(pipe_fds));
            close(pipe_fds[0]);
            return fake_peer.adopt_descriptor(pipe_fds[1]);
        default:  // writing to it blocks
            CHECK_OK(pipe2(pipe_fds, O_NONBLOCK));
            for (const char filler[4096] = {}; write(pipe_fds[1], filler, sizeof filler) > 0;)
                continue;
            CHECK_OK(fcntl(pipe_fds[1], F_SETFL, 0));
            fake_peer.adopt_descriptor(pipe_fds[0]);
            return fake_peer.adopt_descriptor(pipe_fds[1]);
    }
}

// Connects to a fake peer that runs `send_messages`, and expects an RDMA WRITE to it to fail.
void expect_write_error(Endpoint& local, const std::function<void(FakePeer&)>& send_messages) {
    const Qp qp = local.create_qp(local.cq, short_timeout_config);
    {
        FakePeer fake_peer(qp.address);
        send_messages(fake_peer);
        qp.connect(fake_peer.get_address());
        qp.post(make_rdma_write(local.memory.first(8), Span{.size = 8}.with_key(1)));
    }
    CHECK_NE(local.cq.wait_for_completion().status, IBV_WC_SUCCESS);
    local.destroy(qp.raw);
}

void send_malformed_messages(FakePeer& fake_peer, harness::SeededRandom& random) {
    ControlHeader hello = fake_peer.make_hello();
    std::vector<int> descriptors = fake_peer.create_hello_descriptors();
    CHECK_OK(pwrite(descriptors[2], "\1", 1, 0));  // sets DoorbellPage::is_sleeping
    if (random.is_one_in(2))
        random.pick_element(descriptors) = create_invalid_descriptor(fake_peer, random);
    if (random.is_one_in(6))
        descriptors.resize(random.draw_below(harness::max_fds_per_packet), descriptors[0]);
    if (random.is_one_in(4))
        reinterpret_cast<char*>(&hello)[random.draw_below(sizeof hello)] ^= 1
                                                                            << random.draw_below(8);
    fake_peer.send_message(
        &hello, random.is_one_in(8) ? random.draw_below(sizeof hello) : sizeof hello, descriptors);

    for (std::uint64_t remaining = random.draw_below(8); remaining != 0; --remaining) {
        struct {
            ControlHeader header;
            char excess[100];
        } packet{{.type = static_cast<ControlHeader::Type>(random.draw_below(5)),
                  .id = static_cast<std::uint32_t>(random.draw_below(3))}};
        if (random.is_one_in(6)) random.fill_bytes(&packet, sizeof packet);
        descriptors.resize(random.draw_below(3));
        for (int& descriptor : descriptors)
            descriptor = create_invalid_descriptor(fake_peer, random);
        fake_peer.send_message(
            &packet, random.is_one_in(4) ? random.draw_size(sizeof packet) : sizeof(ControlHeader),
            descriptors);
    }
}

TEST(control, malformed_messages_fail_without_leaks) {
    skip_unless_pinbell("it uses pinbell's control protocol");
    harness::SeededRandom random;
    auto [remote, local] = EndpointPair();
    expect_traffic_succeeds(local, remote);
    const ResourceUsage before;
    for (std::uint64_t round = 0; round < harness::get_round_count(300); ++round) {
        const ScopedTrace trace("in round %lu", round);
        expect_write_error(
            local, [&](FakePeer& fake_peer) { send_malformed_messages(fake_peer, random); });
    }
    expect_traffic_succeeds(local, remote);
    expect_usage_at_most(before);
}

TEST(control, hello_with_another_process_index_is_rejected) {
    skip_unless_pinbell("it uses pinbell's control protocol");
    RemoteEndpoint remote;
    Endpoint local;
    // The fake peer needs its own pid.
    harness::Peer([&](harness::PeerSocket&) {
        for (const QpAddress& spoofed : {local.qp.address, remote.qp.address}) {
            FakePeer fake_peer(local.qp.address);
            ControlHeader hello = fake_peer.make_hello();
            hello.id = get_process_index(spoofed.qp_number);
            fake_peer.send_message(hello, fake_peer.create_hello_descriptors());
            CHECK(wait_until([&] { return fake_peer.is_disconnected(); }));
        }
    }).join();
    connect(local, remote);
    expect_traffic_succeeds(local, remote);
}

TEST(control, version_mismatch_logs_both_versions_and_fix) {
    skip_unless_pinbell("it uses pinbell's control protocol");
    const WarningCapture warnings;
    Endpoint local;
    expect_write_error(local, [](FakePeer& fake_peer) {
        ControlHeader hello = fake_peer.make_hello();
        hello.version = 999;
        fake_peer.send_message(hello, fake_peer.create_hello_descriptors());
        CHECK(wait_until([&] { return fake_peer.is_disconnected(); }));
    });
    warnings.expect_warning("peer protocol version is 999; expected");
    warnings.expect_warning("use one pinbell release for both");
}

void switch_user(uid_t user) {
    CHECK_OK(setgroups(0, nullptr));
    CHECK_OK(setgid(user));
    CHECK_OK(setuid(user));
}

void expect_no_data(int socket_fd) {
    char bytes[64];
    int descriptor = -1;
    CHECK(wait_until_readable(socket_fd));
    CHECK_LE(harness::receive_with_fds(socket_fd, bytes, sizeof bytes, {&descriptor, 1}), 0);
    CHECK_EQ(descriptor, -1);
}

TEST(users, another_user_is_rejected_and_receives_nothing) {
    skip_unless_pinbell("it uses pinbell's control protocol");
    if (geteuid() != 0) harness::skip_test("needs root");
    char directory[] = "/dev/shm/pinbell-test-XXXXXX";
    CHECK_OK(setenv("PINBELL_DIR", CHECK_OK(mkdtemp(directory)), 1));
    Endpoint local(short_timeout_config);
    const std::uint32_t process_index = get_process_index(local.qp.address.qp_number);
    const std::uint32_t other_index = process_index == 1 ? 2 : 1;
    harness::Peer other([&](harness::PeerSocket& test) {
        switch_user(61'001);
        CHECK_FAILS(connect_to_process(process_index), EACCES);
        CHECK_FAILS(listen_as_process(other_index), EACCES);
        int count = 0;
        CHECK_FAILS(ibv_open_device(ibv_get_device_list(&count)[0]), EACCES);
        test.wait_at_barrier();
        test.wait_at_barrier();  // the directory is now world-writable
        expect_no_data(CHECK_OK(connect_to_process(process_index)));
        const int listener = CHECK_OK(listen_as_process(other_index));
        test.wait_at_barrier();
        expect_no_data(CHECK_OK(accept(listener, nullptr, nullptr)));
    });
    other.wait_at_barrier();
    CHECK_OK(chmod(directory, 0777));
    CHECK_OK(chmod(get_socket_path(process_index).c_str(), 0777));
    other.wait_at_barrier();
    other.wait_at_barrier();
    QpAddress address = local.qp.address;
    address.qp_number = other_index << pinbell::link::endpoint_bits;
    local.qp.connect(address);
    local.qp.post_and_wait(make_send(local.memory), IBV_WC_RETRY_EXC_ERR);
    other.join();
    std::filesystem::remove_all(directory);
}

}  // namespace
}  // namespace sanity
