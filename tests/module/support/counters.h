// The module's generic netlink family.
#pragma once

#include <linux/genetlink.h>
#include <sys/types.h>
#include <uapi/pinbell.h>

#include <array>
#include <cstdint>
#include <vector>

// Indexed by pinbell_attribute.
using Counters = std::array<std::uint64_t, PINBELL_ATTR_COUNT>;

int get_family_id();

// A PINBELL_CMD_GET_DOMAINS request, for tests that send it without libnl.
struct DumpRequest {
    explicit DumpRequest(int family)
        : header{sizeof *this, static_cast<std::uint16_t>(family), NLM_F_REQUEST | NLM_F_DUMP} {}

    nlmsghdr header;
    genlmsghdr command{PINBELL_CMD_GET_DOMAINS, PINBELL_GENL_VERSION};
};

std::vector<Counters> dump_domains();
std::vector<Counters> find_domains(pid_t owner);
// Reads a counter of this process, which must have exactly one domain.
std::uint64_t get_counter(pinbell_attribute attribute);
