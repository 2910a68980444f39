// Ids with no channel, whose calls block until their event arrives.
#include <thread>
#include <vector>

#include "cm/fixture.h"

namespace cm {
namespace {

constexpr rdma_addrinfo tcp_hints{.ai_port_space = RDMA_PS_TCP};

rdma_cm_id* create_endpoint(std::uint16_t port, int flags, rdma_addrinfo hints = tcp_hints) {
    hints.ai_flags = flags;
    rdma_addrinfo* address_info = nullptr;
    CHECK_EQ(rdma_getaddrinfo(host, std::to_string(port).c_str(), &hints, &address_info), 0);
    ibv_qp_init_attr attributes = make_qp_init_attr();
    rdma_cm_id* id = nullptr;
    CHECK_OK(rdma_create_ep(&id, address_info, nullptr, &attributes));
    rdma_freeaddrinfo(address_info);
    return id;
}

rdma_cm_id* start_listening(const rdma_addrinfo& hints = tcp_hints) {
    rdma_cm_id* listener = create_endpoint(0, RAI_PASSIVE, hints);
    CHECK_OK(rdma_listen(listener, 0));
    return listener;
}

rdma_cm_id* get_request(PeerSocket& parent, const rdma_addrinfo& hints = tcp_hints) {
    rdma_cm_id* listener = start_listening(hints);
    parent.send(get_source_port(listener));
    rdma_cm_id* id = nullptr;
    CHECK_OK(rdma_get_request(listener, &id));
    CHECK_EQ(id->event->event, RDMA_CM_EVENT_CONNECT_REQUEST);
    CHECK(id->qp && id->channel != listener->channel);
    return id;
}

TEST(synchronous, endpoints_connect_send_and_disconnect) {
    Peer server([](PeerSocket& parent) {
        rdma_cm_id* id = get_request(parent);
        {
            MessageBuffer buffer(id);
            buffer.post_receive();
            rdma_conn_param reply_param = make_conn_param("welcome");
            CHECK_OK(rdma_accept(id, &reply_param));
            CHECK_EQ(id->event->event, RDMA_CM_EVENT_ESTABLISHED);
            CHECK(buffer.receive() == "hello");
        }
        CHECK_OK(rdma_disconnect(id));
        rdma_destroy_ep(id);
    });
    rdma_cm_id* id = create_endpoint(server.receive<std::uint16_t>(), 0);
    CHECK_OK(rdma_connect(id, nullptr));
    CHECK(std::string(static_cast<const char*>(id->event->param.conn.private_data)) == "welcome");
    MessageBuffer(id).send("hello");
    CHECK_OK(rdma_disconnect(id));
    CHECK_EQ(id->event->event, RDMA_CM_EVENT_DISCONNECTED);
    rdma_destroy_ep(id);
}

TEST(synchronous, reject_returns_econnrefused) {
    Peer server([](PeerSocket& parent) {
        CHECK_OK(rdma_reject(get_request(parent), "busy", 4));
        parent.wait_for_eof();
    });
    rdma_cm_id* id = create_endpoint(server.receive<std::uint16_t>(), 0);
    CHECK_FAILS(rdma_connect(id, nullptr), ECONNREFUSED);
    CHECK(std::string(static_cast<const char*>(id->event->param.conn.private_data)) == "busy");
}

void exchange_datagram(const rdma_addrinfo& hints) {
    Peer server([&](PeerSocket& parent) {
        rdma_cm_id* id = get_request(parent, hints);
        MessageBuffer buffer(id);
        buffer.post_receive();
        CHECK_OK(rdma_accept(id, nullptr));
        CHECK(buffer.receive() == "hello");
    });
    rdma_cm_id* id = create_endpoint(server.receive<std::uint16_t>(), 0, hints);
    CHECK_OK(rdma_connect(id, nullptr));
    MessageBuffer(id).send("hello", &id->event->param.ud);
}

TEST(synchronous, datagram_endpoint_resolves_server_qp) {
    exchange_datagram({.ai_port_space = RDMA_PS_UDP});
}

rdma_addrinfo make_ib_port_space_hints(ibv_qp_type type) {
    // In a child, since this process must not have opened the device when it forks.
    Peer([](PeerSocket&) {
        int count = 0;
        rdma_free_devices(CHECK_OK(rdma_get_devices(&count)));
        if (count != 1 || !is_pinbell_device())
            harness::skip_test("a real device would serve RDMA_PS_IB");
    }).join();
    return {.ai_qp_type = type, .ai_port_space = RDMA_PS_IB};
}

TEST(synchronous, ib_port_space_uses_requested_qp_type) {
    exchange_datagram(make_ib_port_space_hints(IBV_QPT_UD));
}

TEST(synchronous, listener_rejects_other_qp_type) {
    const rdma_addrinfo connected = make_ib_port_space_hints(IBV_QPT_RC);
    const rdma_addrinfo datagram = make_ib_port_space_hints(IBV_QPT_UD);
    Peer server(
        [&](PeerSocket& parent) { CHECK_OK(rdma_accept(get_request(parent, datagram), nullptr)); });
    const auto port = server.receive<std::uint16_t>();
    CHECK_FAILS(rdma_connect(create_endpoint(port, 0, connected), nullptr), ECONNREFUSED);
    CHECK_OK(rdma_connect(create_endpoint(port, 0, datagram), nullptr));
}

TEST(synchronous, threads_share_one_listener) {
    constexpr int threads = 4;
    constexpr int rounds = 25;
    rdma_cm_id* listener = start_listening();
    const Channel channel;
    for (int i = 0; i < threads * rounds; ++i)
        channel.send_request(channel.create_id(), Address(host, get_source_port(listener)));
    std::vector<std::jthread> servers;
    servers.reserve(threads);
    for (int i = 0; i < threads; ++i) {
        servers.emplace_back([&] {
            for (int round = 0; round < rounds; ++round) {
                rdma_cm_id* id = nullptr;
                CHECK_OK(rdma_get_request(listener, &id));
                CHECK_EQ(id->event->id, id);
                rdma_destroy_ep(id);
            }
        });
    }
    for (int i = 0; i < threads * rounds; ++i)
        channel.expect_event(RDMA_CM_EVENT_REJECTED, consumer_reject_reason);
}

TEST(synchronous, request_is_rejected_if_qp_creation_fails) {
    skip_unless_pinbell("librdmacm leaves the request pending");
    Address address;
    rdma_addrinfo address_info{.ai_flags = RAI_PASSIVE,
                               .ai_port_space = RDMA_PS_TCP,
                               .ai_src_addr = address.get_sockaddr()};
    ibv_qp_init_attr invalid_attr = make_qp_init_attr();
    invalid_attr.cap.max_send_sge = 1 << 20;
    rdma_cm_id* listener = nullptr;
    CHECK_OK(rdma_create_ep(&listener, &address_info, nullptr, &invalid_attr));
    CHECK_OK(rdma_listen(listener, 0));
    const Channel channel;
    channel.send_request(channel.create_id(), Address(host, get_source_port(listener)));
    rdma_cm_id* id = nullptr;
    CHECK_FAILS(rdma_get_request(listener, &id), EINVAL);
    CHECK_EQ(listener->event, nullptr);
    channel.expect_event(RDMA_CM_EVENT_REJECTED, consumer_reject_reason);
}

}  // namespace
}  // namespace cm
