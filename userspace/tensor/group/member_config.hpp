// A member's configuration, which the launcher passes in environment variables.
#pragma once

#include "rendezvous/group_protocol.hpp"
#include "rendezvous/server_uri.hpp"

namespace pinbell::tensor::group {

struct MemberConfig {
    static MemberConfig from_environment();

    /// The local address of the route to the launcher, with port 0.
    std::string get_local_address() const;

    rendezvous::ServerUri launcher;
    rendezvous::MemberHello hello;
    uint32_t size;
};

}  // namespace pinbell::tensor::group
