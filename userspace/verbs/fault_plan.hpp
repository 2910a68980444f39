// Parses PINBELL_INJECT, which has the syntax of `pinbell run --inject`.
#pragma once

#include <infiniband/verbs.h>

#include <string_view>
#include <variant>
#include <vector>

namespace pinbell::verbs {

struct Fault {
    std::variant<ibv_wc_status, ibv_event_type> effect;
    uint64_t ordinal = 0;  // of the WR that it applies to; 0 means at device open
    double fraction = 0;   // probability for each WR; if nonzero, replaces `ordinal`
};

struct FaultPlan {
    std::vector<Fault> faults;
    uint64_t seed = 0;
};

/// Throws EINVAL, naming the invalid item and the expected form.
FaultPlan parse_fault_plan(std::string_view text);

}  // namespace pinbell::verbs
