#include "os/ip_address.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <memory>

#include "os/error.hpp"

namespace pinbell::os {
namespace {

uint32_t get_ipv4_part(const in6_addr& address) {
    return ntohl(address.s6_addr32[3]);
}

}  // namespace

std::optional<IpAddress> IpAddress::from_sockaddr(const sockaddr* socket_address) {
    if (!socket_address) return {};
    IpAddress address;
    std::memcpy(&address.v6_, socket_address, sizeof(sa_family_t));
    if (address.get_family() != AF_INET && address.get_family() != AF_INET6) return {};
    std::memcpy(&address.v6_, socket_address,
                address.get_family() == AF_INET ? offsetof(sockaddr_in, sin_zero) : sizeof v6_);
    return address;
}

IpAddress IpAddress::make_wildcard(sa_family_t family) {
    IpAddress address;
    address.v6_.sin6_family = family;
    return address;
}

IpAddress IpAddress::make_loopback(sa_family_t family) {
    IpAddress address = make_wildcard(family);
    const sockaddr_in v4{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    if (family == AF_INET) {
        std::memcpy(&address.v6_, &v4, sizeof v4);
    } else {
        address.v6_.sin6_addr = in6addr_loopback;
    }
    return address;
}

IpAddress IpAddress::with_port(uint16_t port) const {
    IpAddress address = *this;
    address.v6_.sin6_port = htons(port);
    return address;
}

void IpAddress::copy_to(sockaddr_storage& out) const {
    std::memcpy(&out, &v6_, sizeof v6_);
}

in6_addr IpAddress::to_in6_addr() const {
    if (get_family() == AF_INET6) return v6_.sin6_addr;
    sockaddr_in v4{};
    std::memcpy(&v4, &v6_, sizeof v4);
    in6_addr mapped{};
    mapped.s6_addr16[5] = 0xffff;
    mapped.s6_addr32[3] = v4.sin_addr.s_addr;
    return mapped;
}

std::string IpAddress::format_host() const {
    const in6_addr address = to_in6_addr();
    std::array<char, INET6_ADDRSTRLEN> text{};
    return is_ipv4() ? inet_ntop(AF_INET, &address.s6_addr32[3], text.data(), text.size())
                     : inet_ntop(AF_INET6, &address, text.data(), text.size());
}

bool IpAddress::is_ipv4() const {
    const in6_addr address = to_in6_addr();
    return IN6_IS_ADDR_V4MAPPED(&address);
}

bool IpAddress::is_wildcard() const {
    return is_ipv4() ? get_ipv4_part(to_in6_addr()) == INADDR_ANY
                     : IN6_IS_ADDR_UNSPECIFIED(&v6_.sin6_addr);
}

bool IpAddress::is_loopback() const {
    return is_ipv4() ? get_ipv4_part(to_in6_addr()) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
                     : IN6_IS_ADDR_LOOPBACK(&v6_.sin6_addr);
}

bool IpAddress::is_multicast() const {
    return is_ipv4() ? IN_MULTICAST(get_ipv4_part(to_in6_addr()))
                     : IN6_IS_ADDR_MULTICAST(&v6_.sin6_addr);
}

bool IpAddress::is_local() const {
    if (is_loopback()) return true;
    ifaddrs* first = nullptr;
    check_syscall(getifaddrs(&first), "list this host's addresses");
    const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> list(first, freeifaddrs);
    const std::string requested_host = format_host();
    for (const ifaddrs* entry = first; entry; entry = entry->ifa_next) {
        const auto address = from_sockaddr(entry->ifa_addr);
        if (address && address->format_host() == requested_host) return true;
    }
    return false;
}

bool is_ipv6_only_default() {
    int setting = 0;
    std::ifstream("/proc/sys/net/ipv6/bindv6only") >> setting;
    return setting != 0;
}

}  // namespace pinbell::os
