#include "verbs/address_handle.hpp"

#include <endian.h>

#include "verbs/queries.hpp"

namespace pinbell::verbs {
namespace {

constexpr uint32_t ip_version = 6;
constexpr uint8_t bth_next_header = 0x1b;
constexpr uint32_t flow_label_bits = 20;
constexpr uint32_t flow_label_mask = (1U << flow_label_bits) - 1;

}  // namespace

AddressHandle::AddressHandle(Context& owner, ProtectionDomain& domain, const ibv_ah_attr& ah_attr)
    : domain_(&domain.ref_count) {
    const Address& address = owner.get_device().get_address();
    address.check_destination(ah_attr, true);
    context = &owner.context;
    pd = &domain;
    service_level = ah_attr.sl;
    has_grh = ah_attr.is_global != 0;
    const ibv_global_route& global_route = ah_attr.grh;
    grh = {.version_tclass_flow =
               htobe32(ip_version << 28 | global_route.traffic_class << flow_label_bits |
                       (global_route.flow_label & flow_label_mask)),
           .next_hdr = bth_next_header,
           .hop_limit = global_route.hop_limit,
           .sgid = address.get_gid(),
           .dgid = global_route.dgid};
}

ibv_ah_attr make_reply_ah_attr(uint8_t port, const ibv_wc& wc, const ibv_grh* grh) {
    check_table_entry(port, 0);
    ibv_ah_attr ah_attr{.dlid = wc.slid, .sl = wc.sl, .port_num = port};
    if ((wc.wc_flags & IBV_WC_GRH) == 0) return ah_attr;
    if (!grh) os::throw_error(EINVAL, "wc_flags has IBV_WC_GRH, but grh is null");
    const uint32_t first_word = be32toh(grh->version_tclass_flow);
    ah_attr.is_global = 1;
    ah_attr.grh = {.dgid = grh->sgid,
                   .flow_label = first_word & flow_label_mask,
                   .hop_limit = UINT8_MAX,
                   .traffic_class = static_cast<uint8_t>(first_word >> flow_label_bits)};
    return ah_attr;
}

}  // namespace pinbell::verbs
