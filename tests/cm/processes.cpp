// Peer exit, fork, and port conflicts between processes.
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <list>
#include <thread>

#include "cm/fixture.h"
#include "harness/resource_fault.h"

namespace cm {
namespace {

// Sends the listener's port to `parent`.
Channel start_listening(PeerSocket& parent) {
    const Channel channel;
    parent.send(get_source_port(channel.create_listener()));
    return channel;
}

void accept_one(PeerSocket& parent) {
    const Channel channel = start_listening(parent);
    channel.accept_request();
    channel.expect_event(RDMA_CM_EVENT_ESTABLISHED);
}

rdma_cm_id* send_request_to(const Channel& channel, PeerSocket& server) {
    return channel.send_request(channel.create_id(),
                                Address(host, server.receive<std::uint16_t>()));
}

void expect_disconnect_on_peer_exit(void (*before_kill)()) {
    Peer server([&](PeerSocket& parent) {
        accept_one(parent);
        before_kill();
        parent.wait_at_barrier();
        parent.wait_for_eof();
    });
    const Channel channel;
    rdma_cm_id* id = send_request_to(channel, server);
    channel.expect_event(RDMA_CM_EVENT_ESTABLISHED);
    server.wait_at_barrier();
    channel.expect_no_event();
    server.kill();
    CHECK_EQ(channel.expect_event(RDMA_CM_EVENT_DISCONNECTED).id, id);
}

TEST(directory_removal, listener_stays_reachable) {
    std::string parent = "/dev/shm/pinbell-test.XXXXXX";
    CHECK_OK(mkdtemp(parent.data()));
    CHECK_OK(setenv("PINBELL_DIR", (parent + "/peers").c_str(), 1));
    Peer server([](PeerSocket& test) {
        accept_one(test);
        test.wait_for_eof();
    });
    const Address address(host, server.receive<std::uint16_t>());
    std::filesystem::remove_all(parent + "/peers");
    const Channel channel;
    channel.send_request(channel.create_id(), address);
    channel.expect_event(RDMA_CM_EVENT_ESTABLISHED);
    std::filesystem::remove_all(parent);
}

TEST(peer_exit, disconnects) {
    expect_disconnect_on_peer_exit([] {});
}

TEST(peer_exit, is_not_masked_by_forked_child) {
    skip_unless_pinbell("a kernel id lives until the child closes its descriptor too");
    expect_disconnect_on_peer_exit([] {
        if (CHECK_OK(fork()) == 0) pause();
    });
}

TEST(peer_exit, server_exit_rejects_pending_request) {
    Peer server([](PeerSocket& parent) {
        start_listening(parent).expect_event(RDMA_CM_EVENT_CONNECT_REQUEST);
        parent.wait_at_barrier();
        parent.wait_for_eof();
    });
    const Channel channel;
    send_request_to(channel, server);
    server.wait_at_barrier();
    server.kill();
    channel.expect_event(RDMA_CM_EVENT_REJECTED, consumer_reject_reason);
}

TEST(peer_exit, client_exit_rejects_accepted_request) {
    skip_unless_pinbell("hardware's status depends on timing");
    Peer client([](PeerSocket& parent) {
        send_request_to(Channel(), parent);
        parent.wait_for_eof();
    });
    const Channel channel = start_listening(client);
    rdma_cm_id* id = channel.expect_event(RDMA_CM_EVENT_CONNECT_REQUEST).id;
    client.kill();
    create_qp(id);
    CHECK_OK(rdma_accept(id, nullptr));
    CHECK_EQ(channel.expect_event(RDMA_CM_EVENT_REJECTED, consumer_reject_reason).id, id);
}

TEST(peer_exit, server_exit_after_accept_disconnects_client) {
    skip_unless_pinbell("hardware's events depend on timing");
    Peer server([](PeerSocket& parent) {
        start_listening(parent).accept_request();
        parent.wait_at_barrier();
        parent.wait_for_eof();
    });
    const Channel channel;
    send_request_to(channel, server);
    server.wait_at_barrier();
    server.kill();
    channel.expect_event(RDMA_CM_EVENT_ESTABLISHED);
    channel.expect_event(RDMA_CM_EVENT_DISCONNECTED);
}

TEST(peer_exit, releases_port) {
    Peer owner([](PeerSocket& parent) {
        start_listening(parent);
        parent.wait_for_eof();
    });
    Address address(host, owner.receive<std::uint16_t>());
    const Channel passive;
    const Channel active;
    CHECK_FAILS(rdma_bind_addr(passive.create_id(), address.get_sockaddr()), EADDRINUSE);
    owner.kill();
    active.send_request(active.create_id(), address);
    active.expect_event(RDMA_CM_EVENT_REJECTED, 8);
    CHECK(passive.create_listener(address));
    active.send_request(active.create_id(), address);
    passive.expect_event(RDMA_CM_EVENT_CONNECT_REQUEST);
}

TEST(fork, child_opens_new_connection_to_parent) {
    skip_unless_pinbell("librdmacm's child would share its parent's context");
    const Pair pair = Pair().connect();
    const Address address(host, get_source_port(pair.listener));
    const Peer child([&](PeerSocket& parent) {
        const Channel channel;
        rdma_cm_id* id = channel.send_request(channel.create_id(), address);
        channel.expect_event(RDMA_CM_EVENT_ESTABLISHED);
        MessageBuffer(id).send("from the child");
        parent.wait_for_eof();
    });
    rdma_cm_id* id = pair.passive.accept_request();
    pair.passive.expect_event(RDMA_CM_EVENT_ESTABLISHED);
    MessageBuffer buffer(id);
    buffer.post_receive();
    CHECK(buffer.receive() == "from the child");
}

TEST(fork, child_cannot_use_or_destroy_parent_ids) {
    skip_unless_pinbell("the kernel returns different errors");
    Pair pair = Pair().connect();
    Peer([&](PeerSocket&) {
        rdma_cm_event* event = nullptr;
        CHECK_FAILS(rdma_get_cm_event(pair.passive.handle, &event), EINVAL);
        CHECK_FAILS(rdma_disconnect(pair.client), EINVAL);
        for (rdma_cm_id* id : {pair.client, pair.server, pair.listener}) rdma_destroy_ep(id);
        rdma_destroy_event_channel(pair.passive.handle);
    }).join();
    pair.passive.expect_no_event();
    expect_traffic(pair.client, pair.server);
    pair.client = pair.active.create_id();
    pair.connect();
}

TEST(port, concurrent_bind_succeeds_in_exactly_one_process) {
    std::list<Peer> competitors;
    for (const char* text : {host, "0.0.0.0", "::", host}) {
        competitors.emplace_back([&](PeerSocket& parent) {
            const Channel channel;
            while (const auto port = parent.receive<std::uint16_t>()) {
                rdma_cm_id* id = channel.create_id();
                parent.send(rdma_bind_addr(id, Address(text, port).get_sockaddr()) == 0);
            }
        });
    }
    const Channel channel;
    for (int round = 0; round < 50; ++round) {
        rdma_cm_id* probe = channel.create_bound_id(Address("::"));
        const std::uint16_t port = get_source_port(probe);
        CHECK_OK(rdma_destroy_id(probe));
        int success_count = 0;
        for (Peer& competitor : competitors) competitor.send(port);
        for (Peer& competitor : competitors) success_count += competitor.receive<bool>() ? 1 : 0;
        CHECK_EQ(success_count, 1);
    }
    for (Peer& competitor : competitors) competitor.send(std::uint16_t{0});
}

TEST(port, connect_to_non_listening_port_blocks_only_calling_thread) {
    skip_unless_pinbell("hardware's rdma_connect does not wait");
    Peer owner([](PeerSocket& parent) {
        parent.send(get_source_port(Channel().create_bound_id(Address())));
        parent.wait_for_eof();
    });
    const Channel channel;
    rdma_cm_id* id =
        channel.resolve_route(channel.create_id(), Address(host, owner.receive<std::uint16_t>()));
    create_qp(id);
    std::thread connect_thread([&] { rdma_connect(id, nullptr); });
    harness::sleep_ms(quiet_period_ms);
    CHECK(channel.create_id());
    CHECK(!wait_until_readable(channel.handle->fd, 0));
    connect_thread.join();
    channel.expect_event(RDMA_CM_EVENT_REJECTED, 8);
}

TEST(descriptors, are_closed_with_their_ids) {
    const auto connect_and_clean_up = [] {
        const Pair pair = Pair().connect();
        CHECK_OK(rdma_disconnect(pair.client));
        for (rdma_cm_id* id : {pair.client, pair.server, pair.listener}) rdma_destroy_ep(id);
        rdma_destroy_event_channel(pair.active.handle);
        rdma_destroy_event_channel(pair.passive.handle);
    };
    const Pair persistent = Pair().connect();
    expect_traffic(persistent.client, persistent.server);  // triggers lazy allocations
    const auto before = harness::count_descriptors();
    for (int i = 0; i < 10; ++i) connect_and_clean_up();
    CHECK(harness::wait_until([&] { return harness::count_descriptors() <= before; }));
}

}  // namespace
}  // namespace cm
