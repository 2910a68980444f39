#include "cm/addressing.hpp"

#include "cm/process.hpp"

namespace pinbell::cm {
namespace {

using os::IpAddress;

/// Loopback is always pinbell0's: Soft-RoCE and RoCE resolve it, but then cannot connect to it.
bool is_pinbell_only(const IpAddress& address) {
    return address.is_loopback() || (address.is_local() && !is_served_by_hardware(address));
}

/// Creates the librdmacm id if necessary. Leaves `id` unchanged if the call fails.
template <class Function, class... Arguments>
void forward_to_rdmacm(Id& id, Function function, Arguments... arguments) {
    if (id.rdmacm_id) return id.rdmacm_id->call(function, arguments...);
    auto rdmacm_id = std::make_unique<RdmacmId>(id);
    rdmacm_id->call(function, arguments...);
    id.rdmacm_id = std::move(rdmacm_id);
}

Binding make_binding(const Id& id, const IpAddress& address) {
    const auto& one_family = id.options.one_family_only;
    const auto is_one_family_by_default = [&] {
        return address.is_ipv4() || os::is_ipv6_only_default();
    };
    return {id.ps, address,
            address.is_wildcard() && !(one_family ? *one_family != 0 : is_one_family_by_default()),
            id.options.reuse_address.value_or(0) != 0};
}

void reserve_port(Id& id, const IpAddress& address, bool is_source = false) {
    Binding binding = make_binding(id, address);
    binding.is_source_port = is_source && address.get_port() == 0;
    const auto& reservation = id.port.emplace(Process::get_current().get_ports(), binding);
    reservation.get_binding().address.copy_to(id.route.addr.src_storage);
    id.state = IdState::bound;
}

void bind_wildcard_once(Id& id, const IpAddress& address) {
    reserve_port(id, address);
    // A copy, because forwarding the id's options overwrites its route.
    sockaddr_storage bound = id.route.addr.src_storage;
    try {
        if (rdmacm_calls)
            forward_to_rdmacm(id, &pinbell_cm_calls::bind_addr,
                              reinterpret_cast<sockaddr*>(&bound));
    } catch (...) {
        id.port.reset();
        id.state = IdState::idle;
        throw;
    }
}

/// The port must be free in the kernel's port space as well as in pinbell's.
void bind_wildcard(Id& id, const IpAddress& address) {
    for (int tries = address.get_port() == 0 ? 16 : 1; tries > 1; --tries) {
        try {
            return bind_wildcard_once(id, address);
        } catch (const os::Error& error) {
            if (error.get_errno() != EADDRINUSE && error.get_errno() != EADDRNOTAVAIL) throw;
        }
    }
    bind_wildcard_once(id, address);
}

[[noreturn]] void throw_invalid_address(const std::optional<IpAddress>& address) {
    if (!address) os::throw_error(EINVAL, "pinbell0 supports only IPv4 and IPv6 addresses");
    os::throw_error(EADDRNOTAVAIL, "{} is not an address of this host", address->format_host());
}

bool routes_to_pinbell(const Id& id, const std::optional<IpAddress>& source,
                       const IpAddress& destination) {
    if (destination.is_multicast()) {
        if (id.verbs || !rdmacm_calls) return true;
        return source && !source->is_wildcard() && is_pinbell_only(*source);
    }
    if (id.verbs && destination.is_local()) return true;
    return Process::get_current().get_ports().has_listener(id.ps, destination) ||
           is_pinbell_only(destination);
}

/// A wildcard source becomes the destination's address, as it does for a socket.
void resolve_on_pinbell(Id& id, const std::optional<IpAddress>& requested_source,
                        const IpAddress& destination) {
    IpAddress source =
        id.port ? id.port->get_binding().address
                : requested_source.value_or(IpAddress::make_wildcard(destination.get_family()));
    if (source.get_family() != destination.get_family())
        os::throw_error(EINVAL,
                        "src_addr has family {} and dst_addr has family {}; expected the same",
                        int{source.get_family()}, int{destination.get_family()});
    if (source.is_wildcard()) {
        source =
            (destination.is_local() ? destination : IpAddress::make_loopback(source.get_family()))
                .with_port(source.get_port());
    }
    if (!source.is_local()) throw_invalid_address(source);
    Process::get_current().get_adapter();  // may throw, so it precedes any change to the id
    if (id.port) {
        source.copy_to(id.route.addr.src_storage);
    } else {
        reserve_port(id, source, true);
    }
    id.attach_to_device();
    id.rdmacm_id.reset();
    destination.copy_to(id.route.addr.dst_storage);
    id.state = IdState::address_resolved;
    id.push_event(RDMA_CM_EVENT_ADDR_RESOLVED);
}

void report_unreachable(Id& id, const std::optional<IpAddress>& destination) {
    if (!destination) throw_invalid_address(destination);
    os::log_warning(
        "rdma_resolve_addr: {} is not an address of this host; pinbell0 reaches only this host",
        destination->format_host());
    id.push_event(RDMA_CM_EVENT_ADDR_ERROR, -ENODEV);
}

std::optional<IpAddress> to_destination(const sockaddr* socket_address) {
    const auto address = IpAddress::from_sockaddr(socket_address);
    if (!address || !address->is_wildcard()) return address;
    return IpAddress::make_loopback(address->get_family()).with_port(address->get_port());
}

}  // namespace

void bind(Id& id, sockaddr* socket_address) {
    const auto address = IpAddress::from_sockaddr(&dereference(socket_address, "addr"));
    if (id.is_on_hardware())
        return id.rdmacm_id->call(&pinbell_cm_calls::bind_addr, socket_address);
    id.check_state({IdState::idle}, "is not bound yet");
    if (address && address->is_wildcard()) return bind_wildcard(id, *address);
    if (address && is_pinbell_only(*address)) {
        Process::get_current().get_adapter();  // may throw, so it precedes any change to the id
        reserve_port(id, *address);
        return id.attach_to_device();
    }
    if (!rdmacm_calls) throw_invalid_address(address);
    forward_to_rdmacm(id, &pinbell_cm_calls::bind_addr, socket_address);
}

void resolve_address(Id& id, sockaddr* source, sockaddr* destination, int timeout_ms) {
    const auto to = to_destination(&dereference(destination, "dst_addr"));
    const auto from = IpAddress::from_sockaddr(source);
    if (!id.is_on_hardware()) {
        id.check_state({IdState::idle, IdState::bound}, "is neither listening nor resolved");
        if (to && routes_to_pinbell(id, from, *to)) {
            if (source && !from) throw_invalid_address(from);
            return resolve_on_pinbell(id, from, *to);
        }
        if (id.verbs || !rdmacm_calls) return report_unreachable(id, to);
    }
    forward_to_rdmacm(id, &pinbell_cm_calls::resolve_addr, source, destination, timeout_ms);
    id.port.reset();
}

void resolve_route(Id& id, int timeout_ms) {
    if (id.is_on_hardware()) {
        id.check_has_device();
        return id.rdmacm_id->call(&pinbell_cm_calls::resolve_route, timeout_ms);
    }
    id.check_state({IdState::address_resolved}, "has resolved its address but not its route");
    id.attach_path();
    id.state = IdState::route_resolved;
    id.push_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

void listen(Id& id, int backlog) {
    if (id.is_on_hardware()) return id.rdmacm_id->call(&pinbell_cm_calls::listen, backlog);
    if (id.state == IdState::idle) bind_wildcard(id, IpAddress::make_wildcard(AF_INET));
    id.check_state({IdState::bound}, "is neither listening nor resolved");
    Ports::PortReservation& port =
        *id.port;  // NOLINT(bugprone-unchecked-optional-access): it is bound
    Binding exclusive = make_binding(id, port.get_binding().address);
    exclusive.is_shared = false;
    port.rebind(exclusive);
    id.listener.emplace(id, exclusive);  // first, because librdmacm cannot stop listening
    try {
        if (id.rdmacm_id) id.rdmacm_id->call(&pinbell_cm_calls::listen, backlog);
    } catch (...) {
        id.listener.reset();
        throw;
    }
    id.state = IdState::listening;
}

}  // namespace pinbell::cm
