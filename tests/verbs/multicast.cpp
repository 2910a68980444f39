// UD multicast.
#include <unistd.h>

#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

// A group that no other test uses, even one that runs at the same time.
struct Group {
    explicit Group(const Qp& member, std::uint8_t number = 0) : address(member.address) {
        address.lid = 0xc001 + number;
        address.qp_number = 0xff'ffff;
        address.gid = {.raw = {0xff, 0x12, number}};
        address.gid.global.interface_id = std::uint64_t{member.address.qp_number} << 32U | getpid();
    }

    [[nodiscard]] int try_attach(const Qp& qp) const {
        return ibv_attach_mcast(qp.raw, &address.gid, address.lid);
    }
    [[nodiscard]] int try_detach(const Qp& qp) const {
        return ibv_detach_mcast(qp.raw, &address.gid, address.lid);
    }

    QpAddress address;
};

struct Membership {
    Group group;
    Qp qp;
};

int detach_qp(Membership* membership) {
    const int result = membership->group.try_detach(membership->qp);
    if (result == 0) delete membership;
    return result;
}

// Destroying the result detaches the QP.
const void* attach_qp(Device& device, const Qp& qp, const Group& group) {
    CHECK_EQ(group.try_attach(qp), 0);
    return device.adopt<detach_qp>(new Membership{group, qp});
}

const void* attach_qp(RemoteEndpoint& remote, const Group& group) {
    return remote.run_task(
        [=](Endpoint& endpoint) { return attach_qp(endpoint, endpoint.qp, group); });
}

void send_datagram(Endpoint& from, const QpAddress& to, std::uint32_t imm_data) {
    skip_on_soft_roce("Soft-RoCE delivers no multicast within its host");
    const Destination destination = from.create_destination(to, Addressing::both);
    from.memory.last(100).fill_pattern(imm_data);
    from.qp.post(make_send(from.memory.last(100))
                     .set_immediate(imm_data)
                     .set_destination(destination)
                     .set_unsignaled());
}

// Expects that `remote` received nothing: a new unicast message must be its next completion.
void expect_not_delivered(Endpoint& local, RemoteEndpoint& remote) {
    send_datagram(local, remote.qp.address, 99);
    CHECK_EQ(remote.expect_completion().imm_data, 99);
}

TEST(multicast, each_member_receives_copy_with_group_dgid) {
    RemoteEndpoint members[] = {RemoteEndpoint(ud_config), RemoteEndpoint(ud_config),
                                RemoteEndpoint(ud_config)};
    Endpoint local(ud_config);
    local.qp.connect({});
    const Group group(local.qp);
    for (RemoteEndpoint& member : members) {
        member.connect({});
        attach_qp(member, group);
        member.post_recv(member.memory);
    }
    send_datagram(local, group.address, 1);
    for (RemoteEndpoint& member : members) {
        member.run_task([group, sender = local.qp.address](Endpoint& endpoint) {
            const ibv_wc received = endpoint.cq.expect_completion();
            const auto* header = reinterpret_cast<const ibv_grh*>(endpoint.memory.bytes);
            CHECK(received.src_qp == sender.qp_number &&
                  received.qp_num == endpoint.qp.raw->qp_num);
            CHECK((received.wc_flags & IBV_WC_GRH) != 0 && received.byte_len == grh_size + 100);
            CHECK(is_same_gid(header->dgid, group.address.gid) &&
                  is_same_gid(header->sgid, sender.gid));
            endpoint.memory.subspan(grh_size, 100).expect_pattern(1);
        });
    }
}

TEST(multicast, local_members_receive_and_sender_only_if_attached) {
    Endpoint local(ud_config);
    const Qp other = local.create_qp(local.create_cq(4), ud_config);
    const Group group(local.qp);
    for (const Qp& qp : {local.qp, other}) {
        qp.connect({});
        for (int i = 0; i < 2; ++i) qp.post_recv(local.memory.first(kib));
    }
    attach_qp(local, other, group);
    send_datagram(local, group.address, 1);
    CHECK_EQ(Cq{other.raw->recv_cq}.expect_completion().imm_data, 1);
    attach_qp(local, local.qp, group);
    send_datagram(local, group.address, 2);
    CHECK_EQ(Cq{other.raw->recv_cq}.expect_completion().imm_data, 2);
    CHECK_EQ(local.cq.expect_completion().imm_data, 2);
}

TEST(multicast, attaching_twice_delivers_one_copy) {
    auto [remote, local] = EndpointPair(ud_config);
    const Group group(local.qp);
    attach_qp(remote, group);
    remote.run_task([=](Endpoint& endpoint) { CHECK_EQ(group.try_attach(endpoint.qp), 0); });
    remote.post_recv(remote.memory);
    remote.post_recv(remote.memory);
    send_datagram(local, group.address, 1);
    CHECK_EQ(remote.expect_completion().imm_data, 1);
    expect_not_delivered(local, remote);
}

TEST(multicast, delivery_follows_attach_and_detach) {
    auto [remote, local] = EndpointPair(ud_config);
    const Group group(local.qp);
    for (std::uint32_t round = 0; round < 3; ++round) {
        remote.post_recv(remote.memory);
        send_datagram(local, group.address, 50);
        expect_not_delivered(local, remote);
        const void* membership = attach_qp(remote, group);
        remote.post_recv(remote.memory);
        send_datagram(local, group.address, round);
        CHECK_EQ(remote.expect_completion().imm_data, round);
        remote.destroy(membership);
    }
}

TEST(multicast, groups_are_distinguished_by_gid) {
    auto [remote, local] = EndpointPair(ud_config);
    const Group joined(local.qp, 1);
    Group other(local.qp, 2);
    other.address.lid = joined.address.lid;
    attach_qp(remote, joined);
    remote.post_recv(remote.memory);
    send_datagram(local, other.address, 1);
    expect_not_delivered(local, remote);
}

TEST(multicast, wrong_qkey_is_dropped) {
    auto [remote, local] = EndpointPair(ud_config);
    Group group(local.qp);
    attach_qp(remote, group);
    remote.post_recv(remote.memory);
    ++group.address.qkey;
    send_datagram(local, group.address, 1);
    expect_not_delivered(local, remote);
}

TEST(multicast, dead_member_or_empty_rq_does_not_block_delivery) {
    RemoteEndpoint killed_peer(ud_config);
    RemoteEndpoint idle(ud_config);
    auto [remote, local] = EndpointPair(ud_config);
    const Group group(local.qp);
    for (RemoteEndpoint* member : {&killed_peer, &idle}) member->connect({});
    for (RemoteEndpoint* member : {&killed_peer, &idle, &remote}) attach_qp(*member, group);
    killed_peer.post_recv(killed_peer.memory);
    for (std::uint32_t round = 0; round < 3; ++round) {
        remote.post_recv(remote.memory);
        send_datagram(local, group.address, round);
        CHECK_EQ(remote.expect_completion().imm_data, round);
        if (round == 0) killed_peer.process.kill();
    }
}

TEST(multicast, new_process_does_not_inherit_dead_process_membership) {
    auto [killed_peer, local] = EndpointPair(ud_config);
    const Group group(local.qp);
    attach_qp(killed_peer, group);
    killed_peer.process.kill();
    RemoteEndpoint new_process(ud_config);
    new_process.connect({});
    new_process.post_recv(new_process.memory);
    send_datagram(local, group.address, 1);
    expect_not_delivered(local, new_process);
}

TEST(multicast, slow_members_receive_each_message_once) {
    skip_unless_pinbell("an adapter drops a message if no receive is posted");
    constexpr MessageStream stream{.message_count = 100};
    RemoteEndpoint members[] = {RemoteEndpoint(ud_config), RemoteEndpoint(ud_config)};
    Endpoint local(ud_config);
    local.qp.connect({});
    const Group group(local.qp);
    std::size_t slots = 20;
    for (RemoteEndpoint& member : members) {
        member.connect({});
        attach_qp(member, group);
        MessageSink sink = member.run_task(
            [=](Endpoint& endpoint) { return MessageSink(endpoint, endpoint.qp, slots); });
        member.start_task([=](Endpoint&) mutable { sink.receive_messages(stream.message_count); });
        slots += 5;
    }
    const Destination to = local.create_destination(group.address, Addressing::both);
    CHECK_EQ(stream.send(local.qp, local.memory, to), IBV_WC_SUCCESS);
    for (RemoteEndpoint& member : members) member.finish_task();
}

TEST(multicast, destroy_qp_returns_ebusy_while_attached) {
    Endpoint local(ud_config);
    const void* membership = attach_qp(local, local.qp, Group(local.qp));
    CHECK_EQ(local.try_destroy(local.qp.raw), EBUSY);
    local.destroy(membership);
    local.destroy(local.qp.raw);
}

TEST(multicast, attach_requires_ud_qp_and_multicast_gid) {
    Endpoint local(ud_config);
    const Group group(local.qp);
    Group unicast = group;
    unicast.address.gid = local.qp.address.gid;
    CHECK_EQ(group.try_attach(local.create_qp(local.cq)), EINVAL);
    CHECK_EQ(unicast.try_attach(local.qp), EINVAL);
    CHECK_EQ(group.try_detach(local.qp), EINVAL);
}

}  // namespace
}  // namespace sanity
