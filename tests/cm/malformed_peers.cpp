// The sockets in PINBELL_DIR, and peers that violate the CM protocol on them.
#include <fcntl.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "cm/fixture.h"

namespace cm {
namespace {

namespace fs = std::filesystem;

// A PINBELL_DIR for one test, which must be created before the first rdma_* call.
struct SocketDirectory {
    SocketDirectory() {
        // In a child, since this process would keep the PINBELL_DIR of its first call.
        Peer([](PeerSocket&) { skip_unless_pinbell("only pinbell uses PINBELL_DIR"); }).join();
        CHECK_OK(mkdtemp(path.data()));
        CHECK_OK(setenv("PINBELL_DIR", path.c_str(), 1));
    }
    ~SocketDirectory() { fs::remove_all(path); }
    SocketDirectory(const SocketDirectory&) = delete;
    SocketDirectory& operator=(const SocketDirectory&) = delete;

    [[nodiscard]] std::ptrdiff_t count_sockets() const {
        return std::ranges::count_if(fs::directory_iterator(path),
                                     [](const auto& entry) { return entry.is_socket(); });
    }

    // Calls bind() or connect() on a new socket, with the name of the listener for `port`.
    template <class Call>
    int open_socket(Call call, std::uint16_t port) const {
        sockaddr_un name{.sun_family = AF_UNIX};
        (path + "/tcp-" + std::to_string(port) + "-" + host + ".pinbell")
            .copy(name.sun_path, sizeof name.sun_path - 1);
        const int descriptor = CHECK_OK(socket(AF_UNIX, SOCK_SEQPACKET, 0));
        CHECK_OK(call(descriptor, reinterpret_cast<sockaddr*>(&name), sizeof name));
        return descriptor;
    }

    std::string path = "/tmp/pinbell-cm-XXXXXX";
};

std::string read_packet(int socket) {
    std::string packet(4096, '\0');
    packet.resize(CHECK_OK(recv(socket, packet.data(), packet.size(), 0)));
    return packet;
}

void write_packet(int socket, const std::string& packet) {
    CHECK_OK(send(socket, packet.data(), packet.size(), MSG_NOSIGNAL));
}

// A raw socket that is bound to the path of a pinbell listener.
struct FakeListener {
    static constexpr std::uint16_t port = 7000;

    explicit FakeListener(const SocketDirectory& directory)
        : listener(directory.open_socket(bind, port)) {
        CHECK_OK(listen(listener, 1));
    }
    ~FakeListener() { close(listener); }
    FakeListener(const FakeListener&) = delete;
    FakeListener& operator=(const FakeListener&) = delete;

    // Connects a new client, and returns the accepted socket, which holds its request.
    int accept_connection() {
        client = channel.send_request(channel.create_id(), Address(host, port));
        return CHECK_OK(accept(listener, nullptr, nullptr));
    }

    int listener;
    Channel channel;
    rdma_cm_id* client = nullptr;
};

// Copies of `packet` that are truncated, oversized, or have one byte inverted.
std::vector<std::string> make_corrupted_packets(const std::string& packet) {
    std::vector<std::string> all{packet.substr(0, 1), packet.substr(0, packet.size() - 1),
                                 packet + packet};
    for (std::size_t i = 0; i < packet.size(); ++i) all.emplace_back(packet)[i] ^= '\xff';
    return all;
}

std::string capture_valid_request(const SocketDirectory& directory) {
    return read_packet(FakeListener(directory).accept_connection());
}

// Accepts all pending requests, and returns their count.
int accept_all(const Channel& channel) {
    int count = 0;
    for (rdma_cm_event* event = nullptr; rdma_get_cm_event(channel.handle, &event) == 0; ++count) {
        CHECK_EQ(event->event, RDMA_CM_EVENT_CONNECT_REQUEST);
        rdma_cm_id* id = event->id;
        CHECK_OK(rdma_ack_cm_event(event));
        create_qp(id);
        rdma_accept(id, nullptr);  // the device may reject the corrupted QP number
        rdma_destroy_ep(id);
    }
    CHECK_EQ(errno, EAGAIN);
    return count;
}

TEST(malformed_peer, listener_tolerates_corrupted_requests) {
    const SocketDirectory directory;
    const auto packets = make_corrupted_packets(capture_valid_request(directory));
    const Channel channel;
    CHECK(channel.create_listener(Address(host, FakeListener::port)));
    CHECK_OK(fcntl(channel.handle->fd, F_SETFL, O_NONBLOCK));
    std::size_t request_count = 0;
    for (const std::string& packet : packets) {
        const int socket = directory.open_socket(connect, FakeListener::port);
        write_packet(socket, packet);
        request_count += accept_all(channel);
        close(socket);
    }
    CHECK(request_count > 0 && request_count < packets.size());
    channel.expect_no_event();
}

TEST(malformed_peer, client_tolerates_corrupted_replies) {
    const SocketDirectory directory;
    const std::string request = capture_valid_request(directory);
    const Channel passive;
    rdma_cm_id* listener = passive.create_listener(Address(host, FakeListener::port));
    const int client_socket = directory.open_socket(connect, FakeListener::port);
    write_packet(client_socket, request);
    passive.accept_request();
    const std::string reply = read_packet(client_socket);
    CHECK_OK(rdma_destroy_id(listener));

    FakeListener fake_listener(directory);
    for (const std::string& packet : make_corrupted_packets(reply)) {
        const int socket = fake_listener.accept_connection();
        write_packet(socket, packet);
        write_packet(socket, packet);  // a protocol violation if the first was valid
        const auto event_type = fake_listener.channel.get_event().event;
        if (event_type == RDMA_CM_EVENT_ESTABLISHED) {
            fake_listener.channel.expect_event(RDMA_CM_EVENT_DISCONNECTED);
        } else {
            CHECK(event_type == RDMA_CM_EVENT_REJECTED ||
                  event_type == RDMA_CM_EVENT_CONNECT_ERROR);
        }
        rdma_destroy_ep(fake_listener.client);
        close(socket);
    }
}

TEST(malformed_peer, idle_connections_do_not_block_listener) {
    const SocketDirectory directory;
    Pair pair;
    for (int i = 0; i < 100; ++i) directory.open_socket(connect, get_source_port(pair.listener));
    pair.connect();
    pair.passive.expect_no_event();
}

TEST(malformed_peer, request_from_other_user_is_ignored) {
    if (geteuid() != 0) harness::skip_test("only root can become another user");
    const SocketDirectory directory;
    const std::string request = capture_valid_request(directory);
    const Channel channel;
    CHECK(channel.create_listener(Address(host, FakeListener::port)));
    CHECK_OK(fcntl(channel.handle->fd, F_SETFL, O_NONBLOCK));
    fs::permissions(directory.path, fs::perms::group_exec | fs::perms::others_exec,
                    fs::perm_options::add);
    for (const auto& entry : fs::directory_iterator(directory.path)) {
        if (entry.is_socket()) fs::permissions(entry, fs::perms::all);
    }
    for (const uid_t user : {0, 65534}) {
        Peer([&](PeerSocket&) {
            if (setuid(user) != 0) harness::skip_test("this user namespace has one user");
            write_packet(directory.open_socket(connect, FakeListener::port), request);
        }).join();
        CHECK_EQ(accept_all(channel), user == 0 ? 1 : 0);
    }
}

TEST(socket_directory, stale_listener_sockets_are_removed) {
    const SocketDirectory directory;
    const Channel channel;
    for (int i = 0; i < 3; ++i) {
        Peer owner([](PeerSocket& parent) {
            CHECK(Channel().create_listener(Address("0.0.0.0")));
            parent.wait_at_barrier();
            parent.wait_for_eof();
        });
        owner.wait_at_barrier();
        owner.kill();
        CHECK_EQ(directory.count_sockets(), 1);
    }
    CHECK_OK(rdma_destroy_id(channel.create_listener(Address("0.0.0.0"))));
    CHECK_EQ(directory.count_sockets(), 0);
}

}  // namespace
}  // namespace cm
