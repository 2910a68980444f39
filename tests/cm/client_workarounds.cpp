// The connection manager's entries in userspace/verbs/client_workarounds.hpp.
#include <chrono>
#include <cstdint>

#include "cm/fixture.h"

namespace cm {
namespace {

TEST(client_workarounds, qperf_connect_just_before_listen_succeeds) {
    skip_unless_pinbell("on hardware that is a race");
    Peer server([](PeerSocket& parent) {
        const Channel channel;
        rdma_cm_id* listener = channel.create_bound_id(Address());
        parent.send(get_source_port(listener));
        parent.wait_at_barrier();
        harness::sleep_ms(5);
        CHECK_OK(rdma_listen(listener, 0));
        channel.accept_request();
        parent.wait_for_eof();
    });
    const Channel channel;
    rdma_cm_id* id =
        channel.resolve_route(channel.create_id(), Address(host, server.receive<std::uint16_t>()));
    create_qp(id);
    server.wait_at_barrier();
    CHECK_OK(rdma_connect(id, nullptr));
    channel.expect_event(RDMA_CM_EVENT_ESTABLISHED);
}

TEST(client_workarounds, libfabric_disconnect_is_delayed_behind_unpolled_completions) {
    skip_unless_pinbell("on hardware the delay is the network's");
    // Repeated, since a slow wake-up alone can exceed the delay.
    for (int round = 0; round < 10; ++round) {
        const Pair pair = Pair().connect();
        MessageBuffer buffer(pair.server);
        buffer.post_receive();
        MessageBuffer(pair.client).send("last message");
        const auto start = std::chrono::steady_clock::now();
        CHECK_OK(rdma_disconnect(pair.client));
        pair.passive.expect_event(RDMA_CM_EVENT_DISCONNECTED);
        CHECK(std::chrono::steady_clock::now() - start >= std::chrono::milliseconds(1));
        CHECK(buffer.receive() == "last message");
    }
}

}  // namespace
}  // namespace cm
