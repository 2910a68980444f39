// An IPv4 or IPv6 address with a port.
#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <optional>
#include <string>

namespace pinbell::os {

/// Plain data. An IPv4-mapped IPv6 address keeps its family, and otherwise counts as IPv4.
class IpAddress {
public:
    /// Returns no value for a null pointer, or a family other than AF_INET and AF_INET6.
    static std::optional<IpAddress> from_sockaddr(const sockaddr* socket_address);
    static IpAddress make_wildcard(sa_family_t family);
    static IpAddress make_loopback(sa_family_t family);

    const sockaddr* get_sockaddr() const { return reinterpret_cast<const sockaddr*>(&v6_); }
    sa_family_t get_family() const { return v6_.sin6_family; }
    uint16_t get_port() const { return ntohs(v6_.sin6_port); }
    IpAddress with_port(uint16_t port) const;
    void copy_to(sockaddr_storage& out) const;

    /// An IPv4 address is returned in its IPv4-mapped form.
    in6_addr to_in6_addr() const;
    /// Omits the port. Equal addresses give equal strings.
    std::string format_host() const;

    bool is_ipv4() const;
    bool is_wildcard() const;
    bool is_loopback() const;
    bool is_multicast() const;
    /// Whether it is a loopback address, or assigned to an interface in this network namespace.
    bool is_local() const;

private:
    sockaddr_in6 v6_{};  // or a sockaddr_in, whose family and port lie at the same offsets
};

/// Returns net.ipv6.bindv6only: whether binding the IPv6 wildcard excludes IPv4 by default.
bool is_ipv6_only_default();

}  // namespace pinbell::os
