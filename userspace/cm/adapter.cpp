#include "cm/adapter.hpp"

#include <memory>

namespace pinbell::cm {

ibv_ah_attr Adapter::get_ah_attr() const {
    return {.dlid = lid, .port_num = extensions.port_number};
}

Adapter open_adapter() {
    std::unique_ptr<ibv_context, int (*)(ibv_context*)> context(
        check_verb(device_calls.open_device(device_calls.device), "open pinbell0"),
        device_calls.close_device);
    ibv_pd* pd = check_verb(device_calls.alloc_pd(context.get()), "allocate a protection domain");
    ibv_port_attr port{};
    check_verb(device_calls.query_port(context.get(), extensions.port_number,
                                       reinterpret_cast<_compat_ibv_port_attr*>(&port)),
               "query the port");
    ibv_gid gid{};
    os::check_syscall(device_calls.query_gid(context.get(), extensions.port_number, 0, &gid),
                      "query the GID");
    return {context.release(), pd, port.lid, gid, port.active_mtu};
}

void check_verb(int error, std::string_view operation) {
    if (error == 0) return;
    errno = error;
    os::throw_errno(operation);
}

}  // namespace pinbell::cm
