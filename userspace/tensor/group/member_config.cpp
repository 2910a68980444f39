#include "tensor/group/member_config.hpp"

#include <cstdlib>

#include "os/host_address.hpp"
#include "os/parse.hpp"
#include "tensor/errors.hpp"

namespace pinbell::tensor::group {
namespace {

std::string_view get_required_variable(const char* name) {
    const char* text = std::getenv(name);
    if (!text)
        throw_formatted("{} is not set; start this program with `pinbell launch -n N`", name);
    return text;
}

uint32_t parse_variable(const char* name, uint32_t min, uint32_t max) {
    const std::string_view text = get_required_variable(name);
    if (const auto value = os::parse_unsigned(text, min, max)) return *value;
    throw_formatted("{} is {}; expected {} to {}, as `pinbell launch` sets it", name, quote(text),
                    min, max);
}

}  // namespace

MemberConfig MemberConfig::from_environment() {
    rendezvous::ServerUri launcher =
        rendezvous::ServerUri::parse(get_required_variable(rendezvous::launcher_variable));
    const uint32_t size =
        parse_variable(rendezvous::size_variable, 1, rendezvous::max_member_count);
    return {std::move(launcher),
            {rendezvous::protocol_version, parse_variable(rendezvous::rank_variable, 0, size - 1),
             parse_variable(rendezvous::restarts_variable, 0, UINT32_MAX)},
            size};
}

std::string MemberConfig::get_local_address() const {
    const auto parts = os::split_host_and_port(launcher.address);
    const auto address = parts ? os::parse_ip_address(std::string(parts->host)) : std::nullopt;
    if (!address)
        throw_formatted("the address in {} is {}; expected a numeric HOST:PORT",
                        rendezvous::launcher_variable, quote(launcher.address));
    return os::format_host_and_port(os::find_source_address(*address));
}

}  // namespace pinbell::tensor::group
