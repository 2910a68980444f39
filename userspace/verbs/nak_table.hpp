// The effect of each NAK code on the requester and the responder.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <optional>

#include "link/ring_layout.hpp"

namespace pinbell::verbs {

struct NakEffect {
    ibv_wc_status requester_status;
    std::optional<ibv_wc_status> receive_status;  // of the responder's receive CQE
    std::optional<ibv_event_type> event;          // raised on the responder's QP instead
    const char* cause;
};

inline const NakEffect& get_nak_effect(link::NakCode nak_code) {
    static constexpr std::array<NakEffect, 9> table{{
        {IBV_WC_SUCCESS, {}, {}, ""},
        {IBV_WC_RETRY_EXC_ERR,
         {},
         {},
         "the remote QP was reset or destroyed, or is in the error state"},
        {IBV_WC_REM_ACCESS_ERR,
         {},
         IBV_EVENT_QP_ACCESS_ERR,
         "the rkey, its bounds or its access flags do not allow the access, or its memory was "
         "unmapped "
         "or protected"},
        {IBV_WC_REM_INV_REQ_ERR,
         {},
         IBV_EVENT_QP_REQ_ERR,
         "an atomic's address is not a multiple of 8"},
        {IBV_WC_REM_INV_REQ_ERR,
         IBV_WC_LOC_LEN_ERR,
         {},
         "the message is longer than the posted receive"},
        {IBV_WC_REM_OP_ERR,
         IBV_WC_LOC_PROT_ERR,
         {},
         "the posted receive's lkey does not allow writing there, or its memory was unmapped or "
         "protected"},
        {IBV_WC_LOC_PROT_ERR,
         {},
         IBV_EVENT_QP_REQ_ERR,
         "the local buffer was deregistered, unmapped or protected before the response arrived"},
        {IBV_WC_RNR_RETRY_EXC_ERR, {}, {}, "receiver not ready (RNR): no receive is posted"},
        {IBV_WC_REM_INV_REQ_ERR, {}, IBV_EVENT_QP_REQ_ERR, "the ring is corrupt"},
    }};
    static_assert(table.size() == static_cast<size_t>(link::NakCode::malformed) + 1);
    return table[static_cast<size_t>(nak_code)];
}

}  // namespace pinbell::verbs
