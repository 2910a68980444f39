// Ports, wildcards and address families.
#include <algorithm>

#include "cm/fixture.h"

namespace cm {
namespace {

// The kernel returns EADDRNOTAVAIL where a wildcard is involved.
bool is_port_in_use(Address address, rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = Channel().create_id(space);
    const bool is_in_use = rdma_bind_addr(id, address.get_sockaddr()) != 0;
    if (is_in_use) CHECK(errno == EADDRINUSE || errno == EADDRNOTAVAIL);
    CHECK_OK(rdma_destroy_id(id));
    return is_in_use;
}

rdma_cm_id* bind_with_option(const Channel& channel, int option, int value, Address address) {
    rdma_cm_id* id = channel.create_id();
    CHECK_OK(set_option(id, option, value));
    CHECK_OK(rdma_bind_addr(id, address.get_sockaddr()));
    return id;
}

// Connects to `destination`. Returns the request's local address, or "" if `listener` got none.
std::string probe_listener(const Channel& passive, rdma_cm_id* listener, const char* destination) {
    const Channel active;
    active.send_request(active.create_id(), Address(destination, get_source_port(listener)));
    CHECK(harness::wait_until([&] {
        return wait_until_readable(passive.handle->fd, 0) ||
               wait_until_readable(active.handle->fd, 0);
    }));
    if (!wait_until_readable(passive.handle->fd, 0)) return {};
    return format_address(
        rdma_get_local_addr(passive.expect_event(RDMA_CM_EVENT_CONNECT_REQUEST).id));
}

TEST(port, ephemeral_port_is_assigned_and_released_with_id) {
    rdma_cm_id* id = Channel().create_bound_id(Address());
    const Address address(host, get_source_port(id));
    CHECK_NE(get_source_port(id), 0);
    CHECK(is_port_in_use(address));
    CHECK(!is_port_in_use(address, RDMA_PS_UDP));
    CHECK_OK(rdma_destroy_id(id));
    CHECK(!is_port_in_use(address));
}

TEST(port, source_port_is_exclusive_and_released_with_id) {
    const Channel channel;
    const Address destination(host, get_source_port(channel.create_listener(Address())));
    rdma_cm_id* first = channel.resolve_route(channel.create_id(), destination);
    rdma_cm_id* second = channel.resolve_route(channel.create_id(), destination);
    const Address address(host, get_source_port(first));
    CHECK_NE(get_source_port(first), get_source_port(second));
    CHECK(is_port_in_use(address));
    CHECK(is_port_in_use(Address("0.0.0.0", get_source_port(first))));
    CHECK_OK(rdma_destroy_id(first));
    CHECK(!is_port_in_use(address));
    CHECK(is_port_in_use(Address(host, get_source_port(second))));
}

TEST(port, wildcard_bind_conflicts_with_every_address) {
    const Channel channel;
    rdma_cm_id* wildcard = channel.create_bound_id(Address("0.0.0.0"));
    CHECK_EQ(wildcard->verbs, nullptr);
    CHECK(is_port_in_use(Address(host, get_source_port(wildcard))));
    CHECK(is_port_in_use(Address("::", get_source_port(wildcard))));
    CHECK(is_port_in_use(Address("0.0.0.0", get_source_port(channel.create_bound_id(Address())))));
}

TEST(port, two_addresses_bind_same_port_independently) {
    skip_unless_pinbell("the kernel counts loopback addresses as wildcards");
    const Channel first;
    const Channel second;
    rdma_cm_id* one = first.create_listener(Address("127.0.0.1"));
    rdma_cm_id* two = second.create_listener(Address("127.0.0.2", get_source_port(one)));
    CHECK(probe_listener(first, one, "127.0.0.1") == "127.0.0.1");
    CHECK(probe_listener(second, two, "127.0.0.2") == "127.0.0.2");
    CHECK(probe_listener(first, one, "127.0.0.3").empty());
}

TEST(port, reuseaddr_shares_port_until_listen) {
    const Channel channel;
    rdma_cm_id* probe = channel.create_bound_id(Address());
    Address address(host, get_source_port(probe));
    CHECK_OK(rdma_destroy_id(probe));
    rdma_cm_id* one = bind_with_option(channel, RDMA_OPTION_ID_REUSEADDR, 1, address);
    rdma_cm_id* two = bind_with_option(channel, RDMA_OPTION_ID_REUSEADDR, 1, address);
    CHECK(is_port_in_use(address));
    CHECK_FAILS(rdma_listen(one, 0), EADDRINUSE);
    CHECK_OK(rdma_destroy_id(one));
    CHECK(is_port_in_use(address));
    CHECK_OK(rdma_listen(two, 0));
    rdma_cm_id* late = channel.create_id();
    CHECK_OK(set_option(late, RDMA_OPTION_ID_REUSEADDR, 1));
    CHECK_FAILS(rdma_bind_addr(late, address.get_sockaddr()), EADDRINUSE);
}

TEST(wildcard, unbound_id_listens_on_wildcard) {
    const Channel channel;
    rdma_cm_id* listener = channel.create_id();
    CHECK_OK(rdma_listen(listener, 0));
    CHECK(probe_listener(channel, listener, host) == host);
}

TEST(wildcard, ipv6_listener_accepts_ipv4) {
    const Channel channel;
    rdma_cm_id* listener = bind_with_option(channel, RDMA_OPTION_ID_AFONLY, 0, Address("::"));
    CHECK_OK(rdma_listen(listener, 0));
    CHECK(probe_listener(channel, listener, host) == host);
    if (is_pinbell_device()) CHECK(probe_listener(channel, listener, "::1") == "::1");
}

TEST(wildcard, afonly_leaves_port_free_for_other_family) {
    skip_unless_pinbell("this needs an address of each family");
    const Channel ipv6_channel;
    const Channel ipv4_channel;
    rdma_cm_id* listener = bind_with_option(ipv6_channel, RDMA_OPTION_ID_AFONLY, 1, Address("::"));
    CHECK_OK(rdma_listen(listener, 0));
    CHECK(probe_listener(ipv6_channel, listener, "127.0.0.1").empty());
    rdma_cm_id* other = ipv4_channel.create_listener(Address("0.0.0.0", get_source_port(listener)));
    CHECK(probe_listener(ipv4_channel, other, "127.0.0.1") == "127.0.0.1");
    CHECK(probe_listener(ipv6_channel, listener, "::1") == "::1");
}

TEST(resolve, succeeds_before_listen) {
    const Channel passive;
    const Channel active;
    rdma_cm_id* listener = passive.create_bound_id(Address());
    rdma_cm_id* client =
        active.resolve_route(active.create_id(), Address(host, get_source_port(listener)));
    CHECK(client->verbs && client->pd && client->port_num == 1 && client->route.num_paths == 1);
    CHECK(format_address(rdma_get_local_addr(client)) == host);
    CHECK_OK(rdma_listen(listener, 0));
    create_qp(client);
    CHECK_OK(rdma_connect(client, nullptr));
    passive.expect_event(RDMA_CM_EVENT_CONNECT_REQUEST);
}

TEST(resolve, keeps_port_of_bound_id) {
    const Channel channel;
    rdma_cm_id* id = channel.create_bound_id(Address("0.0.0.0"));
    const std::uint16_t port = get_source_port(id);
    channel.resolve_route(id, Address(host, 9));
    CHECK_EQ(get_source_port(id), port);
    CHECK(format_address(rdma_get_local_addr(id)) == host);
}

TEST(resolve, source_port_in_use_leaves_id_without_device) {
    const Channel channel;
    Address source(host, get_source_port(channel.create_bound_id(Address())));
    rdma_cm_id* id = channel.create_id();
    CHECK_FAILS(
        rdma_resolve_addr(id, source.get_sockaddr(), Address(host, 9).get_sockaddr(), timeout_ms),
        EADDRINUSE);
    CHECK_EQ(id->verbs, nullptr);
}

TEST(resolve, generates_no_listener_event) {
    const Pair pair;
    pair.active.resolve_route(pair.client, Address(host, get_source_port(pair.listener)));
    pair.passive.expect_no_event();
}

TEST(resolve, fails_for_remote_host) {
    skip_unless_pinbell("a real device would query the network");
    const Channel channel;
    rdma_cm_id* id = channel.create_bound_id(Address());
    CHECK_OK(rdma_resolve_addr(id, nullptr, Address("203.0.113.1", 9).get_sockaddr(), timeout_ms));
    channel.expect_event(RDMA_CM_EVENT_ADDR_ERROR, -ENODEV);
    CHECK_FAILS(rdma_bind_addr(channel.create_id(), Address("203.0.113.1").get_sockaddr()),
                EADDRNOTAVAIL);
}

TEST(devices, list_includes_context_of_bound_id) {
    int count = 0;
    ibv_context** list = CHECK_OK(rdma_get_devices(&count));
    CHECK_EQ(list[count], nullptr);
    CHECK_EQ(std::count(list, list + count, Channel().create_bound_id(Address())->verbs), 1);
    CHECK_LE(std::count_if(list, list + count, is_pinbell_context), 1);
    rdma_free_devices(list);
}

}  // namespace
}  // namespace cm
