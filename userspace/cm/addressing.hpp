// Binding, address resolution and listening: the calls that select an id's device.
#pragma once

#include "cm/id.hpp"

namespace pinbell::cm {

void bind(Id& id, sockaddr* socket_address);
void resolve_address(Id& id, sockaddr* source, sockaddr* destination, int timeout_ms);
void resolve_route(Id& id, int timeout_ms);
void listen(Id& id, int backlog);

}  // namespace pinbell::cm
