#include "cm/fixture.h"

#include <netdb.h>
#include <poll.h>

#include <cstring>

namespace cm {

const char* host = "127.0.0.1";

bool is_pinbell_context(const ibv_context* context) {
    return context && std::string_view(context->device->name) == "pinbell0";
}

bool is_pinbell_device() {
    const Channel channel;
    rdma_cm_id* id = channel.create_bound_id(Address());
    const bool result = is_pinbell_context(id->verbs);
    CHECK_OK(rdma_destroy_id(id));
    rdma_destroy_event_channel(channel.handle);
    return result;
}

void skip_unless_pinbell(const char* reason) {
    if (!is_pinbell_device()) harness::skip_test(reason);
}

bool wait_until_readable(int descriptor, int wait_ms) {
    pollfd state{.fd = descriptor, .events = POLLIN};
    return CHECK_OK(poll(&state, 1, wait_ms)) == 1;
}

Address::Address(const char* text, std::uint16_t port) {
    const addrinfo hints{.ai_flags = AI_NUMERICHOST};
    addrinfo* found = nullptr;
    CHECK_EQ(getaddrinfo(text, std::to_string(port).c_str(), &hints, &found), 0);
    std::memcpy(&storage, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
}

std::string format_address(const sockaddr* address) {
    char text[NI_MAXHOST] = {};
    CHECK_EQ(
        getnameinfo(address, sizeof(sockaddr_in6), text, sizeof text, nullptr, 0, NI_NUMERICHOST),
        0);
    return text;
}

std::uint16_t get_source_port(rdma_cm_id* id) {
    return ntohs(rdma_get_src_port(id));
}

std::string pad_with_zeros(std::string_view text, std::size_t size) {
    return std::string(text).append(size - text.size(), '\0');
}

Event Channel::get_event(SourceLocation location) const {
    if (!wait_until_readable(handle->fd))
        harness::fail_test(location, "timed out waiting for a CM event");
    rdma_cm_event* raw_event = nullptr;
    CHECK_OK(rdma_get_cm_event(handle, &raw_event));
    Event event{*raw_event, {}};
    if (const rdma_conn_param& conn_param = raw_event->param.conn; conn_param.private_data_len != 0)
        event.private_data.assign(static_cast<const char*>(conn_param.private_data),
                                  conn_param.private_data_len);
    CHECK_OK(rdma_ack_cm_event(raw_event));
    return event;
}

Event Channel::expect_event(rdma_cm_event_type type, int status, SourceLocation location) const {
    Event event = get_event(location);
    // TIMEWAIT_EXIT is timer-driven, so in a slow run it can precede any event.
    while (event.event == RDMA_CM_EVENT_TIMEWAIT_EXIT && type != event.event)
        event = get_event(location);
    if (event.event != type || event.status != status) {
        harness::fail_test(location, "expected %s with status %d; got %s with %d",
                           rdma_event_str(type), status, rdma_event_str(event.event), event.status);
    }
    return event;
}

void Channel::expect_no_event(SourceLocation location) const {
    if (wait_until_readable(handle->fd, quiet_period_ms))
        harness::fail_test(location, "expected no event, but the channel is readable");
}

rdma_cm_id* Channel::create_id(rdma_port_space space) const {
    rdma_cm_id* id = nullptr;
    CHECK_OK(rdma_create_id(handle, &id, nullptr, space));
    return id;
}

rdma_cm_id* Channel::create_bound_id(Address address, rdma_port_space space) const {
    rdma_cm_id* id = create_id(space);
    CHECK_OK(rdma_bind_addr(id, address.get_sockaddr()));
    return id;
}

rdma_cm_id* Channel::create_listener(Address address, rdma_port_space space) const {
    rdma_cm_id* id = create_bound_id(address, space);
    CHECK_OK(rdma_listen(id, 0));
    return id;
}

rdma_cm_id* Channel::resolve_route(rdma_cm_id* id, Address destination) const {
    CHECK_OK(rdma_resolve_addr(id, nullptr, destination.get_sockaddr(), timeout_ms));
    CHECK_EQ(expect_event(RDMA_CM_EVENT_ADDR_RESOLVED).id, id);
    CHECK_OK(rdma_resolve_route(id, timeout_ms));
    CHECK_EQ(expect_event(RDMA_CM_EVENT_ROUTE_RESOLVED).id, id);
    return id;
}

rdma_cm_id* Channel::send_request(rdma_cm_id* id, Address destination,
                                  rdma_conn_param* conn_param) const {
    create_qp(resolve_route(id, destination));
    CHECK_OK(rdma_connect(id, conn_param));
    return id;
}

rdma_cm_id* Channel::accept_request(rdma_conn_param* conn_param) const {
    rdma_cm_id* id = expect_event(RDMA_CM_EVENT_CONNECT_REQUEST).id;
    create_qp(id);
    CHECK_OK(rdma_accept(id, conn_param));
    return id;
}

ibv_qp_init_attr make_qp_init_attr(ibv_qp_type type) {
    return {.cap = {.max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 1, .max_recv_sge = 1},
            .qp_type = type,
            .sq_sig_all = 1};
}

void create_qp(rdma_cm_id* id) {
    ibv_qp_init_attr attributes = make_qp_init_attr(id->qp_type);
    CHECK_OK(rdma_create_qp(id, nullptr, &attributes));
}

ibv_qp_attr query_qp(ibv_qp* qp) {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr initial{};
    CHECK_EQ(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &initial), 0);
    return attributes;
}

rdma_conn_param make_conn_param(std::string_view private_data) {
    return {.private_data = private_data.data(),
            .private_data_len = static_cast<std::uint8_t>(private_data.size()),
            .retry_count = 7,
            .rnr_retry_count = 7};
}

MessageBuffer::MessageBuffer(rdma_cm_id* id)
    : id_(id), region_(CHECK_OK(rdma_reg_msgs(id, bytes_.data(), bytes_.size()))) {}

MessageBuffer::~MessageBuffer() {
    CHECK_OK(rdma_dereg_mr(region_));
}

void MessageBuffer::post_receive() {
    CHECK_OK(rdma_post_recv(id_, nullptr, bytes_.data(), bytes_.size(), region_));
}

void MessageBuffer::send(std::string_view text, const rdma_ud_param* ud_destination) {
    const std::size_t size = text.copy(bytes_.data(), bytes_.size());
    if (ud_destination) {
        ibv_ah_attr path = ud_destination->ah_attr;
        ibv_ah* handle = CHECK_OK(ibv_create_ah(id_->pd, &path));
        CHECK_OK(rdma_post_ud_send(id_, nullptr, bytes_.data(), size, region_, 0, handle,
                                   ud_destination->qp_num));
    } else {
        CHECK_OK(rdma_post_send(id_, nullptr, bytes_.data(), size, region_, 0));
    }
    ibv_wc completion{};
    CHECK_EQ(rdma_get_send_comp(id_, &completion), 1);
    CHECK_EQ(completion.status, IBV_WC_SUCCESS);
}

std::string MessageBuffer::receive() {
    ibv_wc completion{};
    CHECK_EQ(rdma_get_recv_comp(id_, &completion), 1);
    CHECK_EQ(completion.status, IBV_WC_SUCCESS);
    const std::size_t header = id_->qp_type == IBV_QPT_UD ? sizeof(ibv_grh) : 0;
    return {bytes_.data() + header, completion.byte_len - header};
}

void expect_traffic(rdma_cm_id* from, rdma_cm_id* to) {
    MessageBuffer receiver(to);
    receiver.post_receive();
    MessageBuffer(from).send("hello");
    CHECK(receiver.receive() == "hello");
}

Pair::Pair(rdma_port_space space)
    : listener(passive.create_listener(Address(), space)), client(active.create_id(space)) {}

void Pair::send_request(rdma_conn_param* conn_param) {
    active.send_request(client, Address(host, get_source_port(listener)), conn_param);
}

void Pair::finish_connecting() {
    server = passive.accept_request();
    CHECK_EQ(active.expect_event(RDMA_CM_EVENT_ESTABLISHED).id, client);
    CHECK_EQ(passive.expect_event(RDMA_CM_EVENT_ESTABLISHED).id, server);
}

Pair& Pair::connect() {
    send_request();
    finish_connecting();
    return *this;
}

}  // namespace cm
