// HOST:PORT text, name resolution and route look-up.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "os/ip_address.hpp"

namespace pinbell::os {

struct HostAndPort {
    std::string_view host;  // without brackets; empty if absent
    std::string_view port;  // not validated
};

/// Splits PORT, HOST:PORT or [HOST]:PORT. Returns no value if an unbracketed host has a colon.
std::optional<HostAndPort> split_host_and_port(std::string_view text);

/// Returns HOST:PORT for IPv4, and [HOST]:PORT for IPv6.
std::string format_host_and_port(const IpAddress& address);

/// Parses a numeric IPv4 or IPv6 address, without a DNS query. The result has port 0.
std::optional<IpAddress> parse_ip_address(const std::string& host);

/// Throws EINVAL if `host` has no address.
std::vector<IpAddress> resolve_host(const std::string& host, uint16_t port);

/// Returns the address to which `socket` is bound.
IpAddress get_local_address(int socket);

/// Returns the local address of the route to `destination`, with port 0. Sends no packet.
IpAddress find_source_address(const IpAddress& destination);

}  // namespace pinbell::os
