// On EMFILE or ENOMEM a call reports the error, loses no event, and can be retried.
#include <fcntl.h>

#include <optional>

#include "cm/fixture.h"
#include "harness/resource_fault.h"

namespace cm {
namespace {

using harness::ResourceFault;

// For a call that returns -1 and sets errno.
#define CALL_AND_RETRY(call) fault.call_and_retry([&] { return (call) == 0 ? 0 : errno; })

// An id and its initial event channel.
struct Endpoint {
    Endpoint(ResourceFault& injected_fault, rdma_port_space space) : fault(injected_fault) {
        CALL_AND_RETRY((channel = rdma_create_event_channel()) ? 0 : -1);
        CHECK_OK(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
        CALL_AND_RETRY(rdma_create_id(channel, &id, nullptr, space));
    }
    ~Endpoint() {
        if (child) rdma_destroy_ep(child);
        rdma_destroy_ep(id);
        rdma_destroy_event_channel(channel);
    }
    Endpoint(const Endpoint&) = delete;
    Endpoint& operator=(const Endpoint&) = delete;

    // Does not block.
    std::optional<rdma_cm_event> poll_event() {
        rdma_cm_event* event = nullptr;
        CALL_AND_RETRY(rdma_get_cm_event(channel, &event) == 0 || errno == EAGAIN ? 0 : -1);
        if (!event) return {};
        const rdma_cm_event copy = *event;
        CHECK_OK(rdma_ack_cm_event(event));
        return copy;
    }

    rdma_cm_event get_event() {
        const auto event = poll_event();
        return event ? *event : Channel{channel}.get_event();
    }

    void create_qp(rdma_cm_id* owner) {
        ibv_qp_init_attr_ex request{
            .cap = make_qp_init_attr().cap, .qp_type = owner->qp_type, .sq_sig_all = 1};
        CALL_AND_RETRY(rdma_create_qp_ex(owner, &request));
    }

    ResourceFault& fault;
    rdma_event_channel* channel = nullptr;
    rdma_cm_id* id = nullptr;
    rdma_cm_id* child = nullptr;
};

void connect_and_disconnect(ResourceFault& fault) {
    Endpoint server(fault, RDMA_PS_TCP);
    Endpoint client(fault, RDMA_PS_TCP);
    Address address;
    CALL_AND_RETRY(rdma_bind_addr(server.id, address.get_sockaddr()));
    CALL_AND_RETRY(rdma_listen(server.id, 0));
    CALL_AND_RETRY(rdma_migrate_id(server.id, nullptr));
    CALL_AND_RETRY(rdma_migrate_id(server.id, server.channel));
    address = Address(host, get_source_port(server.id));
    CALL_AND_RETRY(rdma_resolve_addr(client.id, nullptr, address.get_sockaddr(), timeout_ms));
    CHECK_EQ(client.get_event().event, RDMA_CM_EVENT_ADDR_RESOLVED);
    CALL_AND_RETRY(rdma_resolve_route(client.id, timeout_ms));
    CHECK_EQ(client.get_event().event, RDMA_CM_EVENT_ROUTE_RESOLVED);
    client.create_qp(client.id);
    // A failed connect may still reach the server, which would get two requests after a retry.
    const auto connect = [&] { return rdma_connect(client.id, nullptr) == 0 ? 0 : errno; };
    if (!fault.try_call(connect)) return CHECK_EQ(connect(), 0);

    const auto request = server.poll_event();
    if (!request) return CHECK_EQ(client.get_event().event, RDMA_CM_EVENT_REJECTED);
    server.create_qp(server.child = request->id);
    CALL_AND_RETRY(rdma_accept(server.child, nullptr));
    if (const auto event_type = client.get_event().event; event_type != RDMA_CM_EVENT_ESTABLISHED) {
        CHECK_EQ(event_type, RDMA_CM_EVENT_CONNECT_ERROR);
        return CHECK_EQ(server.get_event().event, RDMA_CM_EVENT_REJECTED);
    }
    CHECK_EQ(server.get_event().event, RDMA_CM_EVENT_ESTABLISHED);

    // An unread message delays DISCONNECTED, which needs a timer.
    MessageBuffer buffer(server.child);
    buffer.post_receive();
    MessageBuffer(client.id).send("last message");
    CALL_AND_RETRY(rdma_disconnect(client.id));
    CHECK_EQ(client.get_event().event, RDMA_CM_EVENT_DISCONNECTED);
    CHECK_EQ(server.get_event().event, RDMA_CM_EVENT_DISCONNECTED);
}

void join_and_leave_group(ResourceFault& fault) {
    Endpoint member(fault, RDMA_PS_UDP);
    Address local;
    Address group("::");
    CALL_AND_RETRY(rdma_bind_addr(member.id, local.get_sockaddr()));
    CALL_AND_RETRY(rdma_join_multicast(member.id, group.get_sockaddr(), nullptr));
    CHECK_EQ(member.get_event().event, RDMA_CM_EVENT_MULTICAST_JOIN);
    CALL_AND_RETRY(rdma_leave_multicast(member.id, group.get_sockaddr()));
    CHECK_FAILS(rdma_leave_multicast(member.id, group.get_sockaddr()), EADDRNOTAVAIL);
}

void sweep_faults(ResourceFault::Kind kind, void (*scenario)(ResourceFault&)) {
    skip_unless_pinbell("librdmacm returns different errors");
    const Pair persistent = Pair().connect();
    expect_traffic(persistent.client, persistent.server);  // triggers lazy allocations
    ResourceFault::inject_at_each_step(kind, scenario);
}

TEST(exhaustion, each_connection_step_recovers_from_emfile) {
    sweep_faults(ResourceFault::descriptors, connect_and_disconnect);
}

TEST(exhaustion, each_connection_step_recovers_from_enomem) {
    sweep_faults(ResourceFault::memory, connect_and_disconnect);
}

TEST(exhaustion, each_multicast_step_recovers_from_enomem) {
    sweep_faults(ResourceFault::memory, join_and_leave_group);
}

}  // namespace
}  // namespace cm
