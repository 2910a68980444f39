#include "module/support/counters.h"

#include <netlink/genl/ctrl.h>
#include <netlink/genl/genl.h>
#include <unistd.h>

#include <memory>

#include "harness/check.h"

namespace {

int append_domain(nl_msg* message, void* domains) {
    nlattr* attributes[PINBELL_ATTR_COUNT];
    CHECK_EQ(genlmsg_parse(nlmsg_hdr(message), 0, attributes, PINBELL_ATTR_COUNT - 1, nullptr), 0);
    Counters counters{};
    for (int type = PINBELL_ATTR_ID; type < PINBELL_ATTR_COUNT; ++type) {
        const bool is_u32 = type == PINBELL_ATTR_PID || type == PINBELL_ATTR_UID;
        CHECK(attributes[type] != nullptr);
        CHECK_EQ(nla_len(attributes[type]), is_u32 ? 4 : 8);
        counters[type] = is_u32 ? nla_get_u32(attributes[type]) : nla_get_u64(attributes[type]);
    }
    static_cast<std::vector<Counters>*>(domains)->push_back(counters);
    return NL_OK;
}

auto connect_generic_netlink() {
    std::unique_ptr<nl_sock, void (*)(nl_sock*)> socket(nl_socket_alloc(), nl_socket_free);
    CHECK_EQ(genl_connect(socket.get()), 0);
    return socket;
}

}  // namespace

int get_family_id() {
    return CHECK_OK(genl_ctrl_resolve(connect_generic_netlink().get(), PINBELL_GENL_NAME));
}

std::vector<Counters> dump_domains() {
    const auto socket = connect_generic_netlink();
    const int family = get_family_id();

    std::vector<Counters> domains;
    nl_socket_modify_cb(socket.get(), NL_CB_VALID, NL_CB_CUSTOM, append_domain, &domains);
    CHECK_OK(genl_send_simple(socket.get(), family, PINBELL_CMD_GET_DOMAINS, PINBELL_GENL_VERSION,
                              NLM_F_DUMP));
    CHECK_EQ(nl_recvmsgs_default(socket.get()), 0);
    return domains;
}

std::vector<Counters> find_domains(pid_t owner) {
    auto domains = dump_domains();
    std::erase_if(domains, [&](const Counters& domain) {
        return domain[PINBELL_ATTR_PID] != static_cast<std::uint64_t>(owner);
    });
    return domains;
}

std::uint64_t get_counter(pinbell_attribute attribute) {
    const auto domains = find_domains(getpid());
    CHECK_EQ(domains.size(), 1);
    return domains.front()[attribute];
}
