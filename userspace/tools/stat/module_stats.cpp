#include "stat/module_stats.hpp"

#include <netlink/genl/ctrl.h>
#include <netlink/genl/genl.h>

#include <memory>

#include "host/device_node.hpp"
#include "os/error.hpp"

namespace pinbell::statistics {
namespace {

int check_netlink(int result) {
    if (result < 0)
        os::throw_error(EIO, "cannot read the module's counters: {}", nl_geterror(result));
    return result;
}

uint64_t get_attribute_value(nlattr* attribute) {
    if (!attribute) return 0;
    return nla_len(attribute) == sizeof(uint32_t) ? nla_get_u32(attribute) : nla_get_u64(attribute);
}

int append_domain(nl_msg* message, void* domains) {
    std::array<nlattr*, PINBELL_ATTR_COUNT> attributes{};
    const int error =
        genlmsg_parse(nlmsg_hdr(message), 0, attributes.data(), PINBELL_ATTR_COUNT - 1, nullptr);
    if (error < 0) return error;
    DomainCounters& domain = static_cast<std::vector<DomainCounters>*>(domains)->emplace_back();
    for (size_t type = PINBELL_ATTR_ID; type < domain.size(); ++type)
        domain[type] = get_attribute_value(attributes[type]);
    return NL_OK;
}

}  // namespace

std::optional<std::vector<DomainCounters>> read_module_stats() {
    // Resolving an unregistered family makes the kernel run modprobe.
    if (!host::is_module_loaded()) return std::nullopt;
    const std::unique_ptr<nl_sock, void (*)(nl_sock*)> socket(nl_socket_alloc(), nl_socket_free);
    check_netlink(socket ? genl_connect(socket.get()) : -NLE_NOMEM);
    const int family = genl_ctrl_resolve(socket.get(), PINBELL_GENL_NAME);
    if (family == -NLE_OBJ_NOTFOUND) return std::nullopt;  // the module is loading or unloading

    std::vector<DomainCounters> domains;
    check_netlink(
        nl_socket_modify_cb(socket.get(), NL_CB_VALID, NL_CB_CUSTOM, append_domain, &domains));
    check_netlink(genl_send_simple(socket.get(), check_netlink(family), PINBELL_CMD_GET_DOMAINS,
                                   PINBELL_GENL_VERSION, NLM_F_DUMP));
    check_netlink(nl_recvmsgs_default(socket.get()));
    return domains;
}

}  // namespace pinbell::statistics
