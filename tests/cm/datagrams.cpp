// The UDP port space, and multicast.
#include <algorithm>

#include "cm/fixture.h"

namespace cm {
namespace {

struct Member {
    explicit Member(Address address, std::uint32_t flags = RDMA_MC_JOIN_FLAG_FULLMEMBER) {
        rdma_cm_join_mc_attr_ex request{
            RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS, flags,
            address.get_sockaddr()};
        create_qp(id);
        CHECK_OK(rdma_join_multicast_ex(id, &request, this));
        group = channel.expect_event(RDMA_CM_EVENT_MULTICAST_JOIN).param.ud;
        CHECK_EQ(group.private_data, this);
        buffer.post_receive();
    }

    void expect_no_completion() const {
        harness::sleep_ms(quiet_period_ms);
        ibv_wc completion{};
        CHECK_EQ(ibv_poll_cq(id->recv_cq, 1, &completion), 0);
    }

    Channel channel;
    rdma_cm_id* id = channel.create_bound_id(Address(), RDMA_PS_UDP);
    MessageBuffer buffer{id};
    rdma_ud_param group{};
};

// The address is unique among concurrent tests, since it encodes a port that stays bound.
Address make_group_address(const char* prefix = "239.1.") {
    skip_unless_pinbell("Soft-RoCE does not loop multicast back to its own host");
    const unsigned port = get_source_port(Channel().create_bound_id(Address(), RDMA_PS_UDP));
    return Address(
        (prefix + std::to_string(port / 256) + "." + std::to_string(port % 256)).c_str());
}

TEST(datagram, connect_resolves_server_qp) {
    Pair pair(RDMA_PS_UDP);
    rdma_conn_param request_param = make_conn_param("question");
    rdma_conn_param reply_param = make_conn_param("answer");
    pair.send_request(&request_param);
    const Event request = pair.passive.expect_event(RDMA_CM_EVENT_CONNECT_REQUEST);
    CHECK(request.private_data == pad_with_zeros("question", 180));
    create_qp(request.id);
    MessageBuffer buffer(request.id);
    buffer.post_receive();
    CHECK_OK(rdma_accept(request.id, &reply_param));

    const Event reply = pair.active.expect_event(RDMA_CM_EVENT_ESTABLISHED);
    CHECK(reply.private_data == pad_with_zeros("answer", 136));
    CHECK_EQ(reply.param.ud.qkey, RDMA_UDP_QKEY);
    MessageBuffer(pair.client).send("hello", &reply.param.ud);
    CHECK(buffer.receive() == "hello");
    rdma_destroy_ep(pair.client);
    pair.passive.expect_no_event();
}

TEST(datagram, reject_is_reported_as_unreachable) {
    Pair pair(RDMA_PS_UDP);
    pair.send_request();
    CHECK_OK(rdma_reject(pair.passive.expect_event(RDMA_CM_EVENT_CONNECT_REQUEST).id, "no", 2));
    CHECK(pair.active.expect_event(RDMA_CM_EVENT_UNREACHABLE, 2).private_data ==
          pad_with_zeros("no", 136));
}

TEST(datagram, request_does_not_reach_tcp_listener) {
    const Pair pair;
    pair.active.send_request(pair.active.create_id(RDMA_PS_UDP),
                             Address(host, get_source_port(pair.listener)));
    pair.active.expect_event(RDMA_CM_EVENT_UNREACHABLE, 1);
    pair.passive.expect_no_event();
}

TEST(multicast, reaches_only_full_members_of_group) {
    const Address address = make_group_address();
    Member sender(address, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
    Member one(address);
    Member two(address);
    const Member other_group_member(make_group_address());
    sender.buffer.send("to all", &sender.group);
    CHECK(one.buffer.receive() == "to all");
    CHECK(two.buffer.receive() == "to all");
    sender.expect_no_completion();
    other_group_member.expect_no_completion();
}

TEST(multicast, delivery_stops_after_leave) {
    Address address = make_group_address("ff15::239.1.");
    Member remaining(address);
    const Member departed(address);
    CHECK_OK(rdma_leave_multicast(departed.id, address.get_sockaddr()));
    CHECK_FAILS(rdma_leave_multicast(departed.id, address.get_sockaddr()), EADDRNOTAVAIL);
    MessageBuffer(departed.id).send("to the rest", &departed.group);
    CHECK(remaining.buffer.receive() == "to the rest");
    departed.expect_no_completion();
}

TEST(multicast, leave_cancels_pending_join_event) {
    Address address = make_group_address();
    const Channel channel;
    rdma_cm_id* id = channel.create_bound_id(Address(), RDMA_PS_UDP);
    CHECK_OK(rdma_join_multicast(id, address.get_sockaddr(), nullptr));
    CHECK_OK(rdma_leave_multicast(id, address.get_sockaddr()));
    channel.expect_no_event();
}

TEST(multicast, leave_detaches_manually_attached_qp) {
    Address address = make_group_address();
    const Channel channel;
    rdma_cm_id* id = channel.create_bound_id(Address(), RDMA_PS_UDP);
    CHECK_OK(rdma_join_multicast(id, address.get_sockaddr(), nullptr));
    const ibv_ah_attr group = channel.expect_event(RDMA_CM_EVENT_MULTICAST_JOIN).param.ud.ah_attr;
    create_qp(id);
    CHECK_EQ(ibv_attach_mcast(id->qp, &group.grh.dgid, group.dlid), 0);
    CHECK_OK(rdma_leave_multicast(id, address.get_sockaddr()));
    CHECK_EQ(ibv_detach_mcast(id->qp, &group.grh.dgid, group.dlid), EINVAL);
}

TEST(multicast, each_join_needs_one_leave) {
    Address address = make_group_address();
    const Member member(address);
    CHECK_OK(rdma_join_multicast(member.id, address.get_sockaddr(), nullptr));
    member.channel.expect_event(RDMA_CM_EVENT_MULTICAST_JOIN);
    for (int i = 0; i < 2; ++i) CHECK_OK(rdma_leave_multicast(member.id, address.get_sockaddr()));
    CHECK_FAILS(rdma_leave_multicast(member.id, address.get_sockaddr()), EADDRNOTAVAIL);
}

TEST(multicast, wildcard_join_creates_new_group) {
    skip_unless_pinbell("a real device needs a subnet manager to assign the MGID");
    Member creator(Address("::"));
    Address address("::");
    std::copy_n(creator.group.ah_attr.grh.dgid.raw, sizeof(ibv_gid),
                reinterpret_cast<sockaddr_in6*>(address.get_sockaddr())->sin6_addr.s6_addr);
    const Member sender(address, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
    MessageBuffer(sender.id).send("found you", &sender.group);
    CHECK(creator.buffer.receive() == "found you");
}

TEST(multicast, attaches_qp_created_before_join_event_is_read) {
    Address address = make_group_address();
    const Channel channel;
    rdma_cm_id* id = channel.create_id(RDMA_PS_UDP);
    CHECK_OK(rdma_resolve_addr(id, Address().get_sockaddr(), address.get_sockaddr(), timeout_ms));
    channel.expect_event(RDMA_CM_EVENT_ADDR_RESOLVED);
    CHECK_OK(rdma_join_multicast(id, address.get_sockaddr(), nullptr));
    create_qp(id);
    const Event joined = channel.expect_event(RDMA_CM_EVENT_MULTICAST_JOIN);
    MessageBuffer buffer(id);
    buffer.post_receive();
    MessageBuffer(id).send("to myself", &joined.param.ud);
    CHECK(buffer.receive() == "to myself");
}

}  // namespace
}  // namespace cm
