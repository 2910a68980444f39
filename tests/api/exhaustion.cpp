// On EMFILE or ENOMEM a call reports the error, and leaves no partial state.
#include <vector>

#include "api/fixture.h"

namespace api {
namespace {

using harness::ResourceFault;

#define CALL_AND_RETRY(call) fault.call_and_retry([&] { return -(call); })

void create_each_object(ResourceFault& fault) {
    pinbell_device* device = nullptr;
    pinbell_cq* cq = nullptr;
    pinbell_qp_record record{};
    void* memory = nullptr;
    pinbell_region region{};
    pinbell_listener* listener = nullptr;
    pinbell_stream* stream = nullptr;
    CALL_AND_RETRY(pinbell_open(settings.device, &device));
    CALL_AND_RETRY(pinbell_create_cq(device, 128, &cq));
    CALL_AND_RETRY(pinbell_create_qp(device, cq, cq, nullptr, &record));
    CALL_AND_RETRY(pinbell_connect(device, record.qp_number, &record, nullptr));
    CALL_AND_RETRY(pinbell_alloc(1, &memory));
    CALL_AND_RETRY(pinbell_register(device, memory, 1, all_access, &region));
    CALL_AND_RETRY(pinbell_listen(nullptr, secret, &listener));
    CALL_AND_RETRY(pinbell_create_host_stream(&stream));
    CALL_AND_RETRY(pinbell_stream_call(stream, [](void*) {}, nullptr));
    expect_ok(pinbell_destroy_stream(stream));
    expect_ok(pinbell_close_listener(listener));
    expect_ok(pinbell_destroy_qp(device, record.qp_number));
    expect_ok(pinbell_destroy_cq(cq));
    expect_ok(pinbell_close(device));
    expect_ok(pinbell_free(memory));
}

// A fault while reading a pending control message would close the peer connection, whose resources
// the persistent side would then keep.
void read_control_messages(const Side& side) {
    pinbell_qp_record record{};
    expect_ok(pinbell_create_qp(side.device, side.cq, side.cq, nullptr, &record));
    expect_ok(pinbell_connect(side.device, record.qp_number, &record, nullptr));
    expect_ok(pinbell_destroy_qp(side.device, record.qp_number));
}

template <class Scenario>
void sweep_faults(ResourceFault::Kind kind, Scenario scenario) {
    skip_unless_pinbell("libibverbs returns different errors");
    Side persistent;
    expect_ok(pinbell_connect(persistent.device, persistent.qp, &persistent.record, nullptr));
    persistent.remote_region = persistent.region;
    persistent.post_and_wait(
        persistent.make_request(IBV_WR_RDMA_READ, 0));  // triggers lazy allocations
    ResourceFault::inject_at_each_step(kind, [&](ResourceFault& fault) {
        read_control_messages(persistent);
        scenario(fault);
    });
}

TEST(exhaustion, object_creation_recovers_from_emfile) {
    sweep_faults(ResourceFault::descriptors, create_each_object);
}

TEST(exhaustion, object_creation_recovers_from_enomem) {
    sweep_faults(ResourceFault::memory, create_each_object);
}

TEST(exhaustion, enomem_in_dial_leaves_qp_unconnected) {
    const std::string address = Listener().address;
    const harness::Peer peer([&](harness::PeerSocket& parent) {
        const Listener listener(address);
        while (!parent.has_pending_input()) {
            const Side side;
            pinbell_accept(listener.handle, side.device, side.qp, nullptr, quiet_period_ms);
        }
    });
    const auto dial = [&](const Side& side) {
        return -pinbell_dial(address.c_str(), secret, side.device, side.qp, nullptr,
                             default_timeout_ms);
    };
    sweep_faults(ResourceFault::memory, [&](ResourceFault& fault) {
        const Side side;
        if (!fault.try_call([&] { return dial(side); }))
            CHECK_NE(side.query_qp().state, IBV_QPS_RTS);
    });
}

TEST(exhaustion, enomem_in_partly_posted_chain_moves_qp_to_error) {
    std::vector<ibv_recv_wr> chain(100);
    for (std::size_t i = 1; i < chain.size(); ++i) chain[i - 1].next = &chain[i];
    sweep_faults(ResourceFault::memory, [&](ResourceFault& fault) {
        const Side side;
        const auto post = [&] {
            ibv_recv_wr* bad = nullptr;
            return -pinbell_post_receive(side.device, side.qp, chain.data(), PINBELL_IMMEDIATE,
                                         &bad);
        };
        CHECK_EQ(post(), 0);
        CHECK_EQ(side.query_qp().state, IBV_QPS_INIT);
        if (!fault.try_call(post)) CHECK_EQ(side.query_qp().state, IBV_QPS_ERR);
    });
}

}  // namespace
}  // namespace api
