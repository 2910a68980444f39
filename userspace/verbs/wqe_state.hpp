// The progress of a send WQE, and the result of an attempt to issue it.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <expected>

#include "link/producer.hpp"

namespace pinbell::verbs {

enum class IssueError : uint8_t {
    dropped,             // completes successfully without arriving; only inside the requester
    failed,              // completes with WqeState::status
    peer_not_ready,      // the remote QP has not reached RTR
    receiver_not_ready,  // RNR: the remote QP has no receive WQE
    would_block,         // the peer must consume the ring first
};

/// Success means that only the ACK of WqeState::sequence, if any, is outstanding.
using IssueResult = std::expected<void, IssueError>;

/// Each converts to, and compares with, any std::expected<T, IssueError>.
namespace issue {
constexpr std::unexpected dropped{IssueError::dropped};
constexpr std::unexpected failed{IssueError::failed};
constexpr std::unexpected peer_not_ready{IssueError::peer_not_ready};
constexpr std::unexpected receiver_not_ready{IssueError::receiver_not_ready};
constexpr std::unexpected would_block{IssueError::would_block};
}  // namespace issue

inline bool needs_retry(IssueResult result) {
    return !result && result != issue::failed;
}

/// Persists between attempts to issue a WQE.
struct WqeState {
    std::unexpected<IssueError> fail(ibv_wc_status cause) {
        status = cause;
        return issue::failed;
    }

    uint32_t length = 0;
    uint32_t done_bytes = 0;            // for a multicast, the QP number of the last member served
    link::SequenceNumber sequence = 0;  // of the last ring message that needs an ACK, or 0
    ibv_wc_status status = IBV_WC_SUCCESS;
    bool is_discarded = false;  // posted while an injected fault had the port down
    bool is_signaled = false;
    bool is_pipelined = false;  // an earlier WQE was outstanding when it was posted
    bool is_queued = false;     // `sequence` is a queued request, which the requester can execute
};

}  // namespace pinbell::verbs
