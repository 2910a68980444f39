// Address handles: the destinations of datagrams.
#pragma once

#include "verbs/protection_domain.hpp"

namespace pinbell::verbs {

/// A deferred WQE copies this, since the application may destroy the AH before the WQE is issued.
struct AddressVector : ibv_ah {
    bool is_multicast_group() const { return has_grh && is_multicast(grh.dgid); }

    ibv_grh grh;  // complete except for paylen
    bool has_grh;
    uint8_t service_level;
};

class AddressHandle : public Handle<AddressHandle, AddressVector> {
public:
    static constexpr const char* type_name = "address handle";
    static constexpr uint32_t max_count = max_ah_count;

    AddressHandle(Context& owner, ProtectionDomain& domain, const ibv_ah_attr& ah_attr);

private:
    RefCount::Ref domain_;
};

/// The address of the sender of the datagram that `wc` completes.
ibv_ah_attr make_reply_ah_attr(uint8_t port, const ibv_wc& wc, const ibv_grh* grh);

}  // namespace pinbell::verbs
