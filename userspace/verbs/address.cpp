#include "verbs/address.hpp"

#include <endian.h>

#include <format>

#include "os/error.hpp"
#include "verbs/limits.hpp"

namespace pinbell::verbs {

Address::Address(uint64_t identity) {
    constexpr uint64_t link_local_prefix = 0xfe80ULL << 48;
    constexpr uint64_t locally_administered = 0x02ULL << 56;

    gid_.global.subnet_prefix = htobe64(link_local_prefix);
    gid_.global.interface_id = htobe64(locally_administered | identity >> 8);
    lid_ = 1 + identity % (first_multicast_lid - 1);
}

void Address::check_destination(const ibv_ah_attr& ah_attr, bool allow_multicast) const {
    if (ah_attr.port_num != port_number)
        os::throw_error(EINVAL, "ah_attr.port_num is {}; expected 1", ah_attr.port_num);
    if (ah_attr.sl > 15) os::throw_error(EINVAL, "ah_attr.sl is {}; expected 0 to 15", ah_attr.sl);
    if (ah_attr.is_global && ah_attr.grh.sgid_index != 0)
        os::throw_error(EINVAL, "sgid_index is {}; expected 0", ah_attr.grh.sgid_index);

    if (allow_multicast && ah_attr.is_global && is_multicast(ah_attr.grh.dgid)) return;

    const auto& gid = ah_attr.grh.dgid.global;
    const bool has_gid = ah_attr.is_global && gid.interface_id != 0;
    const bool is_lid_valid = ah_attr.dlid == lid_ || (has_gid && ah_attr.dlid == 0);
    if (is_lid_valid && (!has_gid || gid.interface_id == get_guid())) return;
    os::throw_error(
        EHOSTUNREACH,
        "LID {:#x}{} is not this port (LID {:#x}); pinbell0 reaches only processes of this "
        "host and user that share its PINBELL_DIR",
        ah_attr.dlid, has_gid ? std::format(" with GUID {:016x}", be64toh(gid.interface_id)) : "",
        lid_);
}

}  // namespace pinbell::verbs
