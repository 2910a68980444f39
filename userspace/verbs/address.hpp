// The port's LID and GID, shared by all processes of one PINBELL_DIR.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>

namespace pinbell::verbs {

constexpr uint16_t first_multicast_lid = 0xc000;

inline bool is_multicast(const ibv_gid& gid) {
    return gid.raw[0] == 0xff;
}

inline bool is_same_gid(const ibv_gid& left, const ibv_gid& right) {
    return std::ranges::equal(left.raw, right.raw);
}

class Address {
public:
    /// `identity` identifies the socket directory.
    explicit Address(uint64_t identity);

    __be64 get_guid() const { return gid_.global.interface_id; }
    const ibv_gid& get_gid() const { return gid_; }
    uint16_t get_lid() const { return lid_; }

    /// Throws unless `ah_attr` addresses this port or, with `allow_multicast`, a multicast group.
    void check_destination(const ibv_ah_attr& ah_attr, bool allow_multicast) const;

private:
    ibv_gid gid_{};
    uint16_t lid_;
};

}  // namespace pinbell::verbs
