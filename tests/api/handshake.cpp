// The TCP handshake: pinbell_listen(), pinbell_accept() and pinbell_dial().
#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "api/fixture.h"

namespace api {
namespace {

sockaddr_in get_socket_address(const Listener& listener) {
    sockaddr_in socket_address{.sin_family = AF_INET};
    const std::size_t colon = listener.address.find(':');
    socket_address.sin_port = htons(std::stoi(listener.address.substr(colon + 1)));
    CHECK_EQ(
        inet_pton(AF_INET, listener.address.substr(0, colon).c_str(), &socket_address.sin_addr), 1);
    return socket_address;
}

int connect_socket(const Listener& listener) {
    const sockaddr_in socket_address = get_socket_address(listener);
    const int socket = CHECK_OK(::socket(AF_INET, SOCK_STREAM, 0));
    CHECK_OK(
        connect(socket, reinterpret_cast<const sockaddr*>(&socket_address), sizeof socket_address));
    return socket;
}

void dial_as_peer(const std::string& address) {
    enter_peer_network();
    const Side side;
    expect_ok(
        pinbell_dial(address.c_str(), secret, side.device, side.qp, nullptr, default_timeout_ms));
}

void accept_one(const Listener& listener) {
    const Side side;
    expect_ok(pinbell_accept(listener.handle, side.device, side.qp, nullptr, default_timeout_ms));
    CHECK_EQ(side.query_qp().state, IBV_QPS_RTS);
}

TEST(handshake, listener_defaults_to_loopback) {
    pinbell_listener* listener = nullptr;
    const char* address = nullptr;
    for (const char* listen_address : {static_cast<const char*>(nullptr), "0", ":0", " 0\n"}) {
        expect_ok(pinbell_listen(listen_address, secret, &listener));
        expect_ok(pinbell_listener_address(listener, &address));
        CHECK(std::string_view(address).starts_with("127.0.0.1:"));
    }
    expect_error(pinbell_listen(address, secret, &listener), EADDRINUSE, "cannot listen on port");
}

TEST(handshake, stop_listener_cancels_accept_and_refuses_dial) {
    const Listener listener;
    const Side side;
    int result = 0;
    std::thread accept_thread([&] {
        result = pinbell_accept(listener.handle, side.device, side.qp, nullptr, PINBELL_FOR_EVER);
    });
    harness::sleep_ms(quiet_period_ms);
    const int stopped = pinbell_stop_listener(listener.handle);
    accept_thread.join();
    CHECK(stopped == 0 && result == -ECANCELED);
    pinbell_meeting single_attempt{.size = sizeof single_attempt, .flags = PINBELL_DIAL_ONCE};
    expect_error(pinbell_dial(listener.address.c_str(), secret, side.device, side.qp,
                              &single_attempt, default_timeout_ms),
                 ECONNREFUSED, "no listener");
}

TEST(handshake, rejects_invalid_address_or_secret) {
    pinbell_listener* listener = nullptr;
    expect_error(pinbell_listen("localhost", secret, &listener), EINVAL, "the port in address");
    expect_error(pinbell_listen("127.0.0.1:65536", secret, &listener), EINVAL, "use 0 to 65535");
    expect_error(pinbell_listen("::1:7000", secret, &listener), EINVAL, "[HOST]:PORT");
    expect_error(pinbell_listen("0", "", &listener), EINVAL, "secret is empty");
    const Side side;
    expect_error(pinbell_dial("0", secret, side.device, side.qp, nullptr, 0), EINVAL,
                 "use 1 to 65535");
}

TEST(handshake, exchanges_notes_and_applies_qos) {
    const Listener listener;
    const harness::Peer peer([&](harness::PeerSocket&) {
        enter_peer_network();
        const Side side;
        const std::string oversized_note(PINBELL_MAX_NOTE_BYTES + 1, 'n');
        char peer_note[8] = {};
        pinbell_meeting params{sizeof params, oversized_note.data(), oversized_note.size(),
                               peer_note, sizeof peer_note};
        const auto dial = [&] {
            return pinbell_dial(listener.address.c_str(), secret, side.device, side.qp, &params,
                                default_timeout_ms);
        };
        expect_error(dial(), EINVAL, "note_bytes is 257; use 0 to 256");
        --params.note_bytes;
        params.peer_note_bytes = 4;
        expect_error(dial(), EINVAL, "the peer's note needs 5");
        params.peer_note_bytes = sizeof peer_note;
        expect_ok(dial());
        CHECK(params.peer_note_bytes == 5 && std::strcmp(peer_note, "hello") == 0);
    });
    const Side side;
    const pinbell_qos qos{1, 8};
    char peer_note[300] = {};
    pinbell_meeting params{sizeof params, "hello", 5, peer_note, sizeof peer_note, &qos};
    expect_ok(pinbell_accept(listener.handle, side.device, side.qp, &params, default_timeout_ms));
    CHECK(params.peer_note_bytes == 256 && peer_note == std::string(256, 'n'));
    CHECK_EQ(side.query_qp().qos.traffic_class, 8);
}

TEST(handshake, authenticates_before_connecting_qp) {
    const Listener listener;
    harness::Peer peer([&](harness::PeerSocket& parent) {
        enter_peer_network();
        Side side;
        pinbell_meeting params = make_handshake_params(side);
        expect_error(pinbell_dial(listener.address.c_str(), "open sesame!", side.device, side.qp,
                                  &params, default_timeout_ms),
                     EACCES, "different secret");
        CHECK(side.query_qp().state == IBV_QPS_INIT && side.remote_region.rkey == 0);
        parent.wait_at_barrier();
        expect_ok(pinbell_dial(listener.address.c_str(), secret, side.device, side.qp, nullptr,
                               default_timeout_ms));
    });
    Side side;
    pinbell_meeting params = make_handshake_params(side);
    while (!peer.has_pending_input())
        expect_error(pinbell_accept(listener.handle, side.device, side.qp, &params, 10), ETIMEDOUT,
                     "no client with the same secret");
    CHECK_EQ(side.query_qp().state, IBV_QPS_INIT);
    peer.wait_at_barrier();
    expect_ok(pinbell_accept(listener.handle, side.device, side.qp, &params, default_timeout_ms));
}

TEST(handshake, echo_server_fails_authentication_and_learns_no_secret) {
    const int listening = CHECK_OK(socket(AF_INET, SOCK_STREAM, 0));
    sockaddr_in socket_address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof socket_address;
    CHECK_OK(bind(listening, reinterpret_cast<sockaddr*>(&socket_address), length));
    CHECK_OK(getsockname(listening, reinterpret_cast<sockaddr*>(&socket_address), &length));
    CHECK_OK(listen(listening, 1));
    std::string received;
    std::jthread echo([&] {
        const int socket = CHECK_OK(accept(listening, nullptr, nullptr));
        char bytes[1024];
        for (ssize_t count = 0; (count = read(socket, bytes, sizeof bytes)) > 0;) {
            received.append(bytes, count);
            CHECK_EQ(write(socket, bytes, count), count);
        }
    });
    const Side side;
    const std::string port = std::to_string(ntohs(socket_address.sin_port));
    expect_error(
        pinbell_dial(port.c_str(), secret, side.device, side.qp, nullptr, default_timeout_ms),
        EACCES, "secret");
    echo.join();
    CHECK(!received.empty() && received.find(secret) == received.npos);
    CHECK_EQ(side.query_qp().state, IBV_QPS_INIT);
}

TEST(handshake, idle_and_non_pinbell_connections_do_not_block_accept) {
    const Listener listener;
    for (int i = 0; i < 100; ++i) connect_socket(listener);
    CHECK_OK(write(connect_socket(listener), "GET / HTTP/1.1\r\n\r\n", 18));
    close(connect_socket(listener));
    const harness::Peer peer([&](harness::PeerSocket&) { dial_as_peer(listener.address); });
    accept_one(listener);
}

TEST(handshake, dial_retries_after_pending_connection_is_evicted) {
    const Listener listener;
    harness::Peer peer([&](harness::PeerSocket& parent) {
        enter_peer_network();
        const Side side;
        parent.wait_at_barrier();
        expect_ok(pinbell_dial(listener.address.c_str(), secret, side.device, side.qp, nullptr,
                               default_timeout_ms));
    });
    peer.wait_at_barrier();
    harness::sleep_ms(100);
    peer.stop();
    const Side side;
    for (int i = 0; i < 100; ++i) {
        connect_socket(listener);
        CHECK_EQ(pinbell_accept(listener.handle, side.device, side.qp, nullptr, 0), -ETIMEDOUT);
    }
    peer.resume();
    expect_ok(pinbell_accept(listener.handle, side.device, side.qp, nullptr, default_timeout_ms));
}

TEST(handshake, listener_accepts_concurrent_clients) {
    const Listener listener;
    const auto dial = [&](harness::PeerSocket&) { dial_as_peer(listener.address); };
    const harness::Peer peers[] = {harness::Peer(dial), harness::Peer(dial), harness::Peer(dial)};
    const std::jthread other([&] { accept_one(listener); });
    accept_one(listener);
    accept_one(listener);
}

TEST(handshake, dial_retries_until_listener_exists) {
    const std::string address = Listener().address;
    {
        const Side side;
        expect_error(pinbell_dial(address.c_str(), secret, side.device, side.qp, nullptr, 10),
                     ETIMEDOUT, "no listener");
    }
    const harness::Peer peer([&](harness::PeerSocket&) { dial_as_peer(address); });
    harness::sleep_ms(100);
    accept_one(Listener(address));
}

}  // namespace
}  // namespace api
