// pinbell0 together with a real device, and librdmacm's own rsockets.
#include <ifaddrs.h>
#include <rdma/rsocket.h>

#include "cm/fixture.h"

namespace cm {
namespace {

// Returns an IPv4 address of a real device, or "".
std::string find_real_address() {
    ifaddrs* list = nullptr;
    CHECK_OK(getifaddrs(&list));
    std::string found;
    for (const ifaddrs* entry = list; entry && found.empty(); entry = entry->ifa_next) {
        if (!entry->ifa_addr || entry->ifa_addr->sa_family != AF_INET) continue;
        rdma_cm_id* id = Channel().create_id();
        if (rdma_bind_addr(id, entry->ifa_addr) == 0 && id->verbs && !is_pinbell_context(id->verbs))
            found = format_address(entry->ifa_addr);
        CHECK_OK(rdma_destroy_id(id));
    }
    freeifaddrs(list);
    return found;
}

std::string require_real_address() {
    if (!is_pinbell_context(Channel().create_bound_id(Address("127.0.0.1"))->verbs))
        harness::skip_test("pinbell0 is not available");
    std::string address = find_real_address();
    if (address.empty()) harness::skip_test("no second device has an address");
    return address;
}

TEST(two_devices, wildcard_listener_accepts_from_both) {
    const std::string address = require_real_address();
    const Channel passive;
    const Channel active;
    const Address destination(address.c_str(),
                              get_source_port(passive.create_listener(Address("0.0.0.0"))));
    // Binding ties the second client to the real device; the first finds the pinbell listener.
    const std::array clients{active.create_id(), active.create_bound_id(Address(address.c_str()))};
    std::array<rdma_cm_id*, 2> servers{};
    for (std::size_t i = 0; i < 2; ++i) {
        active.send_request(clients[i], destination);
        servers[i] = passive.accept_request();
        CHECK_EQ(active.expect_event(RDMA_CM_EVENT_ESTABLISHED).id, clients[i]);
        CHECK_EQ(passive.expect_event(RDMA_CM_EVENT_ESTABLISHED).id, servers[i]);
        CHECK_EQ(is_pinbell_context(clients[i]->verbs), i == 0);
        CHECK_EQ(servers[i]->verbs, clients[i]->verbs);
    }
    for (std::size_t i = 0; i < 2; ++i) {
        expect_traffic(clients[i], servers[i]);
        CHECK_OK(rdma_disconnect(clients[i]));
        CHECK_EQ(passive.expect_event(RDMA_CM_EVENT_DISCONNECTED).id, servers[i]);
    }
}

TEST(two_devices, address_without_pinbell_listener_uses_real_device) {
    const std::string address = require_real_address();
    const Channel passive;
    const Channel active;
    rdma_cm_id* listener = passive.create_listener(Address(address.c_str()));
    rdma_cm_id* client = active.send_request(active.create_id(),
                                             Address(address.c_str(), get_source_port(listener)));
    CHECK(!is_pinbell_context(client->verbs));
    CHECK_EQ(passive.accept_request()->verbs, listener->verbs);
    active.expect_event(RDMA_CM_EVENT_ESTABLISHED);
}

TEST(two_devices, wildcard_bind_rejected_by_kernel_reserves_no_port) {
    const std::string address = require_real_address();
    const Channel channel;
    const std::uint16_t port = get_source_port(channel.create_bound_id(Address(address.c_str())));
    rdma_cm_id* id = channel.create_id();
    CHECK_FAILS(rdma_bind_addr(id, Address("0.0.0.0", port).get_sockaddr()), EADDRNOTAVAIL);
    CHECK_OK(rdma_bind_addr(id, Address("127.0.0.1", port).get_sockaddr()));
}

TEST(rsocket, works_on_real_device) {
    // In a child, since this process must not have opened the device when it forks.
    Peer server([](PeerSocket& parent) {
        const std::string text = find_real_address();
        if (text.empty()) harness::skip_test("no real device has an address");
        Address address(text.c_str());
        socklen_t size = sizeof(sockaddr_in);
        const int listener = CHECK_OK(rsocket(AF_INET, SOCK_STREAM, 0));
        CHECK_OK(rbind(listener, address.get_sockaddr(), size));
        CHECK_OK(rlisten(listener, 1));
        CHECK_OK(rgetsockname(listener, address.get_sockaddr(), &size));
        parent.send(address);
        CHECK_EQ(rsend(CHECK_OK(raccept(listener, nullptr, nullptr)), "x", 1, 0), 1);
        parent.wait_for_eof();
    });
    auto address = server.receive<Address>();
    const int client = CHECK_OK(rsocket(AF_INET, SOCK_STREAM, 0));
    CHECK_OK(rconnect(client, address.get_sockaddr(), sizeof(sockaddr_in)));
    char byte = 0;
    CHECK(rrecv(client, &byte, 1, 0) == 1 && byte == 'x');
}

TEST(rsocket, returns_enodev_with_only_pinbell0) {
    int count = 0;
    ibv_device** list = CHECK_OK(ibv_get_device_list(&count));
    ibv_free_device_list(list);
    if (count != 1 || !is_pinbell_device()) harness::skip_test("a real device is present");
    CHECK_FAILS(rsocket(AF_INET, SOCK_STREAM, 0), ENODEV);
    const int datagrams = CHECK_OK(rsocket(AF_INET, SOCK_DGRAM, 0));
    CHECK_FAILS(rsendto(datagrams, "x", 1, 0, Address(host, 9).get_sockaddr(), sizeof(sockaddr_in)),
                ENODEV);
}

}  // namespace
}  // namespace cm
