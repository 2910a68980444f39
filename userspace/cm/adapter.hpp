// The pinbell0 context and default protection domain that all ids of a process share.
#pragma once

#include <string_view>

#include "os/error.hpp"
#include "verbs/entry_points.hpp"
#include "verbs/extensions.hpp"

namespace pinbell::cm {

inline constexpr const pinbell_verbs_table& device_calls = pinbell_private_verbs;
using verbs::extensions;

struct Adapter {
    ibv_context* context;
    ibv_pd* pd;
    uint16_t lid;
    ibv_gid gid;
    ibv_mtu mtu;

    /// The same for every peer, because they all share the port.
    ibv_ah_attr get_ah_attr() const;
};

Adapter open_adapter();

/// For verbs calls that return an errno.
void check_verb(int error, std::string_view operation);

/// For verbs calls that return an object.
template <class Object>
Object* check_verb(Object* object, std::string_view operation) {
    if (!object) os::throw_errno(operation);
    return object;
}

}  // namespace pinbell::cm
