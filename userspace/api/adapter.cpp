#include "api/adapter.hpp"

#include <netinet/in.h>

#include <cstring>

#include "api/libibverbs.hpp"
#include "api/parse_number.hpp"

namespace pinbell::api {
namespace {

/// Removes and returns the text before the next colon.
std::string_view consume_field(std::string_view& text) {
    const std::string_view field = text.substr(0, text.find(':'));
    text.remove_prefix(std::min(field.size() + 1, text.size()));
    return os::trim(field);
}

/// Higher is better. On Ethernet, RoCE v2 over IPv4 is the most likely to be routable, and a
/// link-local address the least.
int rank_gid(const ibv_gid_entry& entry) {
    in6_addr address{};
    std::memcpy(&address, entry.gid.raw, sizeof address);
    const int scope_rank = IN6_IS_ADDR_V4MAPPED(&address)    ? 2
                           : IN6_IS_ADDR_LINKLOCAL(&address) ? 0
                                                             : 1;
    return 2 * scope_rank + (entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 1 : 0);
}

}  // namespace

Adapter::Adapter(std::string_view specification) : name(consume_field(specification)) {
    if (const auto field = consume_field(specification); !field.empty())
        port_number = parse_number("the port in name", field, UINT8_MAX);
    open_context();
    query_port();
    if (os::trim(specification).empty()) {
        select_gid();
    } else if (const auto index = parse_number("the GID index in name", specification, UINT8_MAX);
               !query_gid(index, gid)) {
        os::throw_error(EINVAL, "{} has no GID at index {}; 'ibv_devinfo -v' lists them", name,
                        index);
    }
}

void Adapter::open_context() {
    const bool is_pinbell_device = name == pinbell_private_verbs.device->name;
    ibv_context* opened = nullptr;
    if (is_pinbell_device) {
        calls = &pinbell_private_verbs;
        opened = calls->open_device(calls->device);
    } else {
        opened = open_libibverbs_device(name);
        calls = &get_libibverbs_calls();
    }
    if (!opened) throw_verbs_error(errno, "open", is_pinbell_device);
    context = {opened, calls->close_device};
    check_result(calls->query_device(opened, &limits), "query the device attributes");
}

void Adapter::query_port() {
    if (port_number < 1 || port_number > limits.phys_port_cnt) {
        os::throw_error(EINVAL, "the port in name is {}; use 1 to {}", port_number,
                        limits.phys_port_cnt);
    }
    check_result(calls->query_port(context.get(), port_number,
                                   reinterpret_cast<_compat_ibv_port_attr*>(&port)),
                 "query the port attributes");
    if (port.state != IBV_PORT_ACTIVE)
        os::throw_error(EIO, "port {} of {} is down", port_number, name);
}

void Adapter::select_gid() {
    const int count =
        port.link_layer == IBV_LINK_LAYER_ETHERNET ? std::min(port.gid_tbl_len, UINT8_MAX + 1) : 1;
    int best_rank = -1;
    for (int index = 0; index < count; ++index) {
        ibv_gid_entry entry{};
        if (!query_gid(index, entry) || rank_gid(entry) <= best_rank) continue;
        gid = entry;
        best_rank = rank_gid(entry);
    }
    if (best_rank < 0) os::throw_error(EIO, "port {} of {} has no valid GID", port_number, name);
}

bool Adapter::query_gid(uint32_t index, ibv_gid_entry& entry) const {
    return calls->query_gid_ex(context.get(), port_number, index, &entry, 0, sizeof entry) == 0;
}

void Adapter::throw_verbs_error(int error, std::string_view operation,
                                bool may_be_invalid_argument) const {
    error = std::abs(error);  // providers differ in the sign
    const bool is_passed_through =
        error == EBUSY || error == ENOMEM || error == EMFILE || error == EOPNOTSUPP;
    const bool is_invalid_argument =
        may_be_invalid_argument &&
        (error == EINVAL || error == EFAULT || error == EBADF || error == EACCES);
    os::throw_error(is_passed_through     ? error
                    : is_invalid_argument ? EINVAL
                                          : EIO,
                    "{} cannot {}: {}", name, operation,
                    is_pinbell() ? os::get_last_error() : std::generic_category().message(error));
}

}  // namespace pinbell::api
