#include "cm/multicast.hpp"

#include <algorithm>
#include <cstring>

#include "cm/id.hpp"
#include "cm/process.hpp"
#include "os/random.hpp"

namespace pinbell::cm {
namespace {

constexpr uint16_t group_lid = 0xc000;  // the device identifies groups by GID alone
constexpr uint32_t group_qp_number = 0xffffff;

os::IpAddress parse_group_address(const sockaddr* socket_address) {
    const auto address = os::IpAddress::from_sockaddr(socket_address);
    if (!address) os::throw_error(EINVAL, "addr is not an IPv4 or IPv6 address");
    return *address;
}

/// A wildcard address creates a new group, which others can join by its MGID as an IPv6 address.
ibv_gid generate_mgid() {
    ibv_gid gid{.raw = {0xff, 0x12, 0xa0, 0x1b}};
    gid.global.interface_id = os::get_random_bits();
    return gid;
}

/// The IPoIB mapping (RFC 4391), with the kernel's signature byte for RDMA_PS_UDP.
ibv_gid to_mgid(const os::IpAddress& address, rdma_port_space space) {
    if (address.is_wildcard()) return generate_mgid();
    ibv_gid gid{};
    std::memcpy(gid.raw, address.to_in6_addr().s6_addr, sizeof gid);
    if (gid.raw[0] == 0xff && gid.raw[2] == 0xa0 && gid.raw[3] == 0x1b) return gid;
    const uint8_t signature = address.is_ipv4() ? 0x40 : 0x60;
    const std::array<uint8_t, 6> prefix{0xff, 0x12, signature, 0x1b, 0xff, 0xff};
    std::memcpy(gid.raw, prefix.data(), prefix.size());
    if (address.is_ipv4()) {
        gid.raw[10] = gid.raw[11] = 0;
        gid.raw[12] &= 0x0f;
    }
    if (space == RDMA_PS_UDP) gid.raw[7] = 1;
    return gid;
}

}  // namespace

void Memberships::join(const sockaddr* address, void* context) {
    add_group(address, context, true);
}

void Memberships::join_ex(const rdma_cm_join_mc_attr_ex* request, void* context) {
    constexpr uint32_t required_mask =
        RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;
    const uint32_t mask = dereference(request, "mc_join_attr").comp_mask;
    if ((mask & ~required_mask) != 0)
        os::throw_error(EOPNOTSUPP, "comp_mask {:#x} has unknown bits", mask);
    if (mask != required_mask)
        os::throw_error(EINVAL, "comp_mask is {:#x}; expected both ADDRESS and JOIN_FLAGS", mask);
    if (request->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
        os::throw_error(EINVAL, "join_flags {} is unknown", request->join_flags);
    add_group(request->addr, context, request->join_flags == RDMA_MC_JOIN_FLAG_FULLMEMBER);
}

void Memberships::add_group(const sockaddr* socket_address, void* context, bool is_full_member) {
    id_.check_has_device();
    if (!id_.is_datagram()) os::throw_error(EINVAL, "multicast needs RDMA_PS_UDP or RDMA_PS_IPOIB");
    const os::IpAddress address = parse_group_address(socket_address);
    Group& group = groups_.emplace_front(
        Group{address.format_host(), to_mgid(address, id_.ps), is_full_member});
    Event& event = id_.push_event(RDMA_CM_EVENT_MULTICAST_JOIN);
    event.param.ud = {.private_data = context,
                      .ah_attr = {.grh = {.dgid = group.gid, .hop_limit = 1},
                                  .dlid = group_lid,
                                  .is_global = 1,
                                  .port_num = id_.port_num},
                      .qp_num = group_qp_number,
                      .qkey = RDMA_UDP_QKEY};
    group.pending_event = &event;
    // Attach on delivery, because the application may create its QP until then.
    event.on_delivery = [this, &group](Event& taken) { attach_qp(group, taken); };
}

bool Memberships::should_attach_qp(const Group& group) const {
    return id_.qp && group.is_full_member && !group.pending_event;
}

void Memberships::attach_qp(Group& group, Event& event) const {
    group.pending_event = nullptr;
    if (!should_attach_qp(group)) return;
    event.status = -device_calls.attach_mcast(id_.qp, &group.gid, group_lid);
    if (event.status != 0) event.event = RDMA_CM_EVENT_MULTICAST_ERROR;
}

// Also detaches a QP that was created after the event, and that the application attached itself.
void Memberships::detach_qp(const Group& group) const {
    if (should_attach_qp(group)) device_calls.detach_mcast(id_.qp, &group.gid, group_lid);
}

void Memberships::leave(const sockaddr* address) {
    const std::string host = parse_group_address(address).format_host();
    const auto group = std::ranges::find(groups_, host, &Group::host);
    if (group == groups_.end()) os::throw_error(EADDRNOTAVAIL, "the id has not joined {}", host);
    detach_qp(*group);
    if (group->pending_event) id_.get_channel().discard_event(*group->pending_event);
    groups_.erase(group);
}

void Memberships::detach_all() const {
    for (const Group& group : groups_) detach_qp(group);
}

}  // namespace pinbell::cm
