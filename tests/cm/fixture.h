// Addresses, channels and connected ids, on librdmacm's public API alone.
#pragma once

#include <rdma/rdma_verbs.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "harness/peer.h"
#include "harness/runner.h"

namespace cm {

using harness::Peer;
using harness::PeerSocket;
using harness::ScopedTrace;
using harness::SourceLocation;

extern const char* host;

inline constexpr int timeout_ms = harness::default_timeout_ms;
// How long a test waits to confirm that an event does not occur.
inline constexpr int quiet_period_ms = 30;
inline constexpr int consumer_reject_reason = 28;

bool is_pinbell_context(const ibv_context* context);
bool is_pinbell_device();
void skip_unless_pinbell(const char* reason);
bool wait_until_readable(int descriptor, int wait_ms = timeout_ms);

struct Address {
    explicit Address(const char* text = host, std::uint16_t port = 0);
    sockaddr* get_sockaddr() { return reinterpret_cast<sockaddr*>(&storage); }
    sockaddr_storage storage{};
};

std::string format_address(const sockaddr* address);
std::uint16_t get_source_port(rdma_cm_id* id);

// A copy of an event that has been acknowledged.
struct Event : rdma_cm_event {
    std::string private_data;
};

std::string pad_with_zeros(std::string_view text, std::size_t size);

// Has no destructor: the channel and any remaining ids are freed when the test process exits.
struct Channel {
    [[nodiscard]] Event get_event(SourceLocation location = SourceLocation()) const;
    Event expect_event(rdma_cm_event_type type, int status = 0,
                       SourceLocation location = SourceLocation()) const;
    void expect_no_event(SourceLocation location = SourceLocation()) const;

    [[nodiscard]] rdma_cm_id* create_id(rdma_port_space space = RDMA_PS_TCP) const;
    [[nodiscard]] rdma_cm_id* create_bound_id(Address address,
                                              rdma_port_space space = RDMA_PS_TCP) const;
    [[nodiscard]] rdma_cm_id* create_listener(Address address = Address(),
                                              rdma_port_space space = RDMA_PS_TCP) const;
    // Resolves the address and the route.
    rdma_cm_id* resolve_route(rdma_cm_id* id, Address destination) const;
    // Resolves `destination`, creates a QP and calls rdma_connect().
    rdma_cm_id* send_request(rdma_cm_id* id, Address destination, rdma_conn_param* = nullptr) const;
    // Accepts the next connect request with a new QP.
    rdma_cm_id* accept_request(rdma_conn_param* conn_param = nullptr) const;

    rdma_event_channel* handle = CHECK_OK(rdma_create_event_channel());
};

ibv_qp_init_attr make_qp_init_attr(ibv_qp_type type = IBV_QPT_RC);
void create_qp(rdma_cm_id* id);
ibv_qp_attr query_qp(ibv_qp* qp);
rdma_conn_param make_conn_param(std::string_view private_data);

template <class Value>
int set_option(rdma_cm_id* id, int name, Value value) {
    return rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof value);
}

// A registered buffer for short messages.
class MessageBuffer {
public:
    explicit MessageBuffer(rdma_cm_id* id);
    ~MessageBuffer();
    MessageBuffer(const MessageBuffer&) = delete;
    MessageBuffer& operator=(const MessageBuffer&) = delete;

    void post_receive();
    void send(std::string_view text, const rdma_ud_param* ud_destination = nullptr);
    std::string receive();

private:
    rdma_cm_id* id_;
    std::array<char, 256> bytes_{};
    ibv_mr* region_;
};

void expect_traffic(rdma_cm_id* from, rdma_cm_id* to);

// A listener and a client in one process, each with its own channel.
struct Pair {
    explicit Pair(rdma_port_space space = RDMA_PS_TCP);
    void send_request(rdma_conn_param* conn_param = nullptr);
    // Continues after send_request() until both sides are established.
    void finish_connecting();
    Pair& connect();

    Channel passive;
    Channel active;
    rdma_cm_id* listener;
    rdma_cm_id* client;
    rdma_cm_id* server = nullptr;
};

}  // namespace cm
