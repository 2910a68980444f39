#include "os/host_address.hpp"

#include <netdb.h>
#include <sys/socket.h>

#include <expected>
#include <format>
#include <memory>
#include <utility>

#include "os/error.hpp"
#include "os/text.hpp"
#include "os/unique_fd.hpp"

namespace pinbell::os {
namespace {

/// `flags` and the error are those of getaddrinfo().
std::expected<std::vector<IpAddress>, int> look_up_addresses(const std::string& host, uint16_t port,
                                                             int flags) {
    const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
    addrinfo* first = nullptr;
    if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first))
        return std::unexpected(error);
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(first, freeaddrinfo);
    std::vector<IpAddress> addresses;
    for (const addrinfo* entry = first; entry; entry = entry->ai_next) {
        if (const auto address = IpAddress::from_sockaddr(entry->ai_addr))
            addresses.push_back(address->with_port(port));
    }
    return addresses;
}

}  // namespace

std::optional<HostAndPort> split_host_and_port(std::string_view text) {
    const size_t colon = text.rfind(':');
    if (colon == text.npos) return HostAndPort{.port = text};
    const std::string_view host = text.substr(0, colon);
    const std::string_view port = text.substr(colon + 1);
    if (host.starts_with('[') && host.ends_with(']'))
        return HostAndPort{host.substr(1, host.size() - 2), port};
    if (host.contains(':')) return std::nullopt;
    return HostAndPort{host, port};
}

std::string format_host_and_port(const IpAddress& address) {
    return address.is_ipv4() ? std::format("{}:{}", address.format_host(), address.get_port())
                             : std::format("[{}]:{}", address.format_host(), address.get_port());
}

std::optional<IpAddress> parse_ip_address(const std::string& host) {
    const auto addresses = look_up_addresses(host, 0, AI_NUMERICHOST);
    if (!addresses || addresses->empty()) return std::nullopt;
    return addresses->front();
}

std::vector<IpAddress> resolve_host(const std::string& host, uint16_t port) {
    auto addresses = look_up_addresses(host, port, 0);
    if (addresses) return std::move(*addresses);
    if (addresses.error() == EAI_SYSTEM) throw_errno("resolve a host name");
    throw_error(addresses.error() == EAI_MEMORY ? ENOMEM : EINVAL, "the host {} has no address: {}",
                quote(host), gai_strerror(addresses.error()));
}

IpAddress get_local_address(int socket) {
    sockaddr_storage storage{};
    socklen_t length = sizeof storage;
    auto* address = reinterpret_cast<sockaddr*>(&storage);
    check_syscall(getsockname(socket, address, &length), "get a socket's local address");
    return IpAddress::from_sockaddr(address).value_or(IpAddress());
}

// connect() on a UDP socket only selects the route. Any non-zero port will do.
IpAddress find_source_address(const IpAddress& destination) {
    const IpAddress target = destination.with_port(1);
    const UniqueFd probe(check_syscall(socket(target.get_family(), SOCK_DGRAM | SOCK_CLOEXEC, 0),
                                       "create a socket"));
    const std::string operation = std::format("find a route to {}", target.format_host());
    check_syscall(connect(probe.get(), target.get_sockaddr(), sizeof(sockaddr_in6)), operation);
    return get_local_address(probe.get()).with_port(0);
}

}  // namespace pinbell::os
