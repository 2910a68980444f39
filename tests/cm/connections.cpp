// Connecting, rejecting and disconnecting RC connections.
#include "cm/fixture.h"

namespace cm {
namespace {

// For a queue pair that the id does not own.
ibv_qp* create_external_qp(rdma_cm_id* id) {
    ibv_qp_init_attr attributes = make_qp_init_attr();
    attributes.send_cq = attributes.recv_cq =
        CHECK_OK(ibv_create_cq(id->verbs, 8, nullptr, nullptr, 0));
    return CHECK_OK(ibv_create_qp(id->pd, &attributes));
}

void move_to_rts(rdma_cm_id* id, ibv_qp* qp) {
    for (const auto state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        ibv_qp_attr attributes{.qp_state = state};
        int mask = 0;
        CHECK_OK(rdma_init_qp_attr(id, &attributes, &mask));
        CHECK_EQ(ibv_modify_qp(qp, &attributes, mask), 0);
    }
}

// Connects until the client has CONNECT_RESPONSE, and the server is waiting for the RTU.
ibv_qp* respond_to_external_qp(Pair& pair) {
    pair.active.resolve_route(pair.client, Address(host, get_source_port(pair.listener)));
    ibv_qp* qp = create_external_qp(pair.client);
    rdma_conn_param conn_param = make_conn_param("");
    conn_param.qp_num = qp->qp_num;
    CHECK_OK(rdma_connect(pair.client, &conn_param));
    pair.server = pair.passive.accept_request();
    CHECK_EQ(pair.active.expect_event(RDMA_CM_EVENT_CONNECT_RESPONSE).param.conn.qp_num,
             pair.server->qp->qp_num);
    return qp;
}

TEST(connect, carries_traffic_in_both_directions) {
    const Pair pair = Pair().connect();
    expect_traffic(pair.client, pair.server);
    expect_traffic(pair.server, pair.client);
    pair.active.expect_no_event();
    pair.passive.expect_no_event();
}

TEST(connect, new_id_has_addresses_and_listener_context) {
    Pair pair;
    pair.listener->context = &pair;
    pair.send_request();
    const Event request = pair.passive.expect_event(RDMA_CM_EVENT_CONNECT_REQUEST);
    CHECK_EQ(request.listen_id, pair.listener);
    CHECK_EQ(request.id->context, &pair);
    CHECK_EQ(request.id->channel, pair.passive.handle);
    CHECK_EQ(request.id->verbs, pair.listener->verbs);
    CHECK_EQ(request.id->route.num_paths, 1);
    CHECK_EQ(get_source_port(request.id), get_source_port(pair.listener));
    CHECK_EQ(rdma_get_dst_port(request.id), rdma_get_src_port(pair.client));
    CHECK(format_address(rdma_get_peer_addr(request.id)) == host);
    CHECK(format_address(rdma_get_local_addr(request.id)) == host);
}

TEST(connect, pads_private_data) {
    Pair pair;
    rdma_conn_param request_param = make_conn_param("question");
    rdma_conn_param reply_param = make_conn_param("answer");
    pair.send_request(&request_param);
    const Event request = pair.passive.expect_event(RDMA_CM_EVENT_CONNECT_REQUEST);
    CHECK(request.private_data == pad_with_zeros("question", 56));
    create_qp(request.id);
    CHECK_OK(rdma_accept(request.id, &reply_param));
    CHECK(pair.active.expect_event(RDMA_CM_EVENT_ESTABLISHED).private_data ==
          pad_with_zeros("answer", 196));
}

TEST(connect, limits_private_data_length) {
    const std::string text(197, 'x');
    Pair pair;
    create_qp(
        pair.active.resolve_route(pair.client, Address(host, get_source_port(pair.listener))));
    rdma_conn_param conn_param = make_conn_param(text);
    conn_param.private_data_len = 56;
    CHECK_OK(rdma_connect(pair.client, &conn_param));
    const Event request = pair.passive.expect_event(RDMA_CM_EVENT_CONNECT_REQUEST);
    CHECK(request.private_data == text.substr(0, 56));
    CHECK_FAILS(rdma_reject(request.id, text.data(), 149), EINVAL);
    create_qp(request.id);
    conn_param.private_data_len = 197;
    CHECK_FAILS(rdma_accept(request.id, &conn_param), EINVAL);

    rdma_cm_id* other = pair.active.resolve_route(pair.active.create_id(), Address(host, 9));
    create_qp(other);
    conn_param.private_data_len = 57;
    CHECK_FAILS(rdma_connect(other, &conn_param), EINVAL);
}

TEST(connect, applies_negotiated_params_to_both_qps) {
    Pair pair;
    CHECK_OK(set_option<std::uint8_t>(pair.client, RDMA_OPTION_ID_ACK_TIMEOUT, 12));
    rdma_conn_param requested{
        .responder_resources = 4, .initiator_depth = 8, .retry_count = 5, .rnr_retry_count = 3};
    pair.send_request(&requested);
    const Event request = pair.passive.expect_event(RDMA_CM_EVENT_CONNECT_REQUEST);
    CHECK_EQ(request.param.conn.responder_resources, 8);
    CHECK_EQ(request.param.conn.initiator_depth, 4);
    CHECK_EQ(request.param.conn.qp_num, pair.client->qp->qp_num);
    create_qp(request.id);
    rdma_conn_param granted{.responder_resources = 2, .initiator_depth = 1, .rnr_retry_count = 6};
    CHECK_OK(rdma_accept(request.id, &granted));
    pair.active.expect_event(RDMA_CM_EVENT_ESTABLISHED);

    const ibv_qp_attr client = query_qp(pair.client->qp);
    const ibv_qp_attr server = query_qp(request.id->qp);
    CHECK(client.max_rd_atomic == 2 && client.max_dest_rd_atomic == 1);
    CHECK(server.max_rd_atomic == 1 && server.max_dest_rd_atomic == 2);
    CHECK(client.retry_cnt == 5 && server.retry_cnt == 5);
    CHECK(client.rnr_retry == 6 && server.rnr_retry == 3);
    CHECK_EQ(client.timeout, 12);
    CHECK(server.qp_access_flags & IBV_ACCESS_REMOTE_READ);
}

TEST(connect, accepts_many_concurrent_clients) {
    constexpr int count = 50;
    const Pair pair;
    rdma_cm_id* clients[count];
    for (auto& id : clients)
        create_qp(id = pair.active.resolve_route(pair.active.create_id(),
                                                 Address(host, get_source_port(pair.listener))));
    for (auto& id : clients) CHECK_OK(rdma_connect(id, nullptr));
    for (int i = 0; i < count; ++i) pair.passive.accept_request();
    for (int i = 0; i < count; ++i) pair.active.expect_event(RDMA_CM_EVENT_ESTABLISHED);
    for (int i = 0; i < count; ++i) pair.passive.expect_event(RDMA_CM_EVENT_ESTABLISHED);
}

TEST(connect, connection_outlives_listener) {
    const Pair pair = Pair().connect();
    CHECK_OK(rdma_destroy_id(pair.listener));
    expect_traffic(pair.client, pair.server);
    pair.active.expect_no_event();
}

TEST(connect, qp_uses_srq_of_id) {
    Pair pair;
    pair.send_request();
    rdma_cm_id* server = pair.passive.expect_event(RDMA_CM_EVENT_CONNECT_REQUEST).id;
    ibv_srq_init_attr attributes{.attr = {.max_wr = 4, .max_sge = 1}};
    CHECK_OK(rdma_create_srq(server, nullptr, &attributes));
    create_qp(server);
    CHECK_EQ(server->qp->srq, server->srq);
    CHECK_OK(rdma_accept(server, nullptr));
    CHECK_EQ(pair.active.expect_event(RDMA_CM_EVENT_ESTABLISHED).param.conn.srq, 1);
    expect_traffic(pair.client, server);
    rdma_destroy_qp(server);
    rdma_destroy_srq(server);
    CHECK(!server->srq && !server->qp && !server->recv_cq);
}

TEST(shared_receive_queue, creation_in_other_pd_keeps_pd_of_id) {
    rdma_cm_id* id = Channel().create_bound_id(Address());
    ibv_pd* default_pd = id->pd;
    ibv_srq_init_attr attributes{.attr = {.max_wr = 4, .max_sge = 1}};
    CHECK_OK(rdma_create_srq(id, CHECK_OK(ibv_alloc_pd(id->verbs)), &attributes));
    CHECK_NE(id->srq->pd, default_pd);
    CHECK_EQ(id->pd, default_pd);
}

TEST(connect, creates_extended_qp) {
    skip_unless_pinbell("not every device supports extended QPs");
    const Channel channel;
    rdma_cm_id* id = channel.create_bound_id(Address());
    ibv_qp_init_attr_ex attributes{.cap = make_qp_init_attr().cap,
                                   .qp_type = IBV_QPT_RC,
                                   .comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                   .send_ops_flags = IBV_QP_EX_WITH_SEND};
    CHECK_OK(rdma_create_qp_ex(id, &attributes));
    CHECK(ibv_qp_to_qp_ex(id->qp));
}

TEST(reject, carries_private_data_and_moves_qp_to_error) {
    Pair pair;
    pair.send_request();
    CHECK_OK(rdma_reject(pair.passive.expect_event(RDMA_CM_EVENT_CONNECT_REQUEST).id, "no", 2));
    CHECK(pair.active.expect_event(RDMA_CM_EVENT_REJECTED, consumer_reject_reason).private_data ==
          pad_with_zeros("no", 148));
    CHECK_EQ(query_qp(pair.client->qp).qp_state, IBV_QPS_ERR);
}

TEST(reject, is_reported_without_listener) {
    const Channel channel;
    channel.send_request(channel.create_id(),
                         Address(host, get_source_port(channel.create_bound_id(Address()))));
    channel.expect_event(RDMA_CM_EVENT_REJECTED, 8);
}

TEST(reject, is_reported_when_new_id_is_destroyed) {
    Pair pair;
    pair.send_request();
    CHECK_OK(rdma_destroy_id(pair.passive.expect_event(RDMA_CM_EVENT_CONNECT_REQUEST).id));
    pair.active.expect_event(RDMA_CM_EVENT_REJECTED, consumer_reject_reason);
}

TEST(reject, is_reported_when_listener_is_destroyed_with_pending_request) {
    Pair pair;
    pair.send_request();
    CHECK(wait_until_readable(pair.passive.handle->fd));
    CHECK_OK(rdma_destroy_id(pair.listener));
    pair.active.expect_event(RDMA_CM_EVENT_REJECTED, consumer_reject_reason);
    pair.passive.expect_no_event();
}

TEST(disconnect, notifies_both_sides_and_flushes_qp) {
    const Pair pair = Pair().connect();
    MessageBuffer buffer(pair.client);
    buffer.post_receive();
    CHECK_OK(rdma_disconnect(pair.client));
    ibv_wc completion{};
    CHECK_EQ(rdma_get_recv_comp(pair.client, &completion), 1);
    CHECK_EQ(completion.status, IBV_WC_WR_FLUSH_ERR);
    CHECK_EQ(pair.passive.expect_event(RDMA_CM_EVENT_DISCONNECTED).id, pair.server);
    CHECK_OK(rdma_disconnect(pair.server));
    CHECK_EQ(pair.active.expect_event(RDMA_CM_EVENT_DISCONNECTED).id, pair.client);
    for (const Channel& channel : {pair.active, pair.passive}) {
        channel.expect_event(RDMA_CM_EVENT_TIMEWAIT_EXIT);
        channel.expect_no_event();
    }
}

TEST(disconnect, last_message_is_still_delivered) {
    const Pair pair = Pair().connect();
    MessageBuffer buffer(pair.server);
    buffer.post_receive();
    MessageBuffer(pair.client).send("last message");
    CHECK_OK(rdma_disconnect(pair.client));
    pair.passive.expect_event(RDMA_CM_EVENT_DISCONNECTED);
    CHECK_OK(rdma_disconnect(pair.server));
    CHECK(buffer.receive() == "last message");
}

TEST(disconnect, is_reported_when_peer_destroys_id) {
    const Pair pair = Pair().connect();
    rdma_destroy_qp(pair.server);
    CHECK_OK(rdma_destroy_id(pair.server));
    pair.active.expect_event(RDMA_CM_EVENT_DISCONNECTED);
}

TEST(external_qp, is_established_by_rdma_establish) {
    Pair pair;
    ibv_qp* qp = respond_to_external_qp(pair);
    pair.passive.expect_no_event();
    move_to_rts(pair.client, qp);
    CHECK_OK(rdma_establish(pair.client));
    pair.passive.expect_event(RDMA_CM_EVENT_ESTABLISHED);

    MessageBuffer buffer(pair.server);
    buffer.post_receive();
    ibv_send_wr empty{.opcode = IBV_WR_SEND};
    ibv_send_wr* bad = nullptr;
    CHECK_EQ(ibv_post_send(qp, &empty, &bad), 0);
    CHECK(buffer.receive().empty());
}

TEST(external_qp, client_can_reject_response) {
    Pair pair;
    respond_to_external_qp(pair);
    CHECK_OK(rdma_reject(pair.client, "late", 4));
    CHECK(pair.passive.expect_event(RDMA_CM_EVENT_REJECTED, consumer_reject_reason).private_data ==
          pad_with_zeros("late", 148));
}

TEST(notify, comm_est_establishes_once_before_rtu) {
    Pair pair;
    respond_to_external_qp(pair);
    CHECK_OK(rdma_notify(pair.server, IBV_EVENT_COMM_EST));
    pair.passive.expect_event(RDMA_CM_EVENT_ESTABLISHED);
    CHECK_FAILS(rdma_notify(pair.server, IBV_EVENT_COMM_EST), EISCONN);
    CHECK_OK(rdma_establish(pair.client));
    CHECK_OK(rdma_disconnect(pair.client));
    pair.passive.expect_event(RDMA_CM_EVENT_DISCONNECTED);
}

TEST(ece, reaches_peer_and_can_be_rejected) {
    Pair pair;
    pair.active.resolve_route(pair.client, Address(host, get_source_port(pair.listener)));
    ibv_ece ece{.vendor_id = 0x1234, .options = 7};
    CHECK_OK(rdma_set_local_ece(pair.client, &ece));
    rdma_conn_param conn_param{.qp_num = 0x100};
    CHECK_OK(rdma_connect(pair.client, &conn_param));
    rdma_cm_id* server = pair.passive.expect_event(RDMA_CM_EVENT_CONNECT_REQUEST).id;
    ece = {};
    CHECK_OK(rdma_get_remote_ece(server, &ece));
    CHECK(ece.vendor_id == 0x1234 && ece.options == 7);
    CHECK_OK(rdma_reject_ece(server, nullptr, 0));
    pair.active.expect_event(RDMA_CM_EVENT_REJECTED, 35);
}

}  // namespace
}  // namespace cm
