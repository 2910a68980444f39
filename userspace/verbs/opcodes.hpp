// The properties of each send opcode.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>

#include "link/ring_layout.hpp"
#include "os/driver.hpp"

namespace pinbell::verbs {

struct OpcodeInfo {
    link::RingOpcode ring_opcode;
    uint8_t wc_opcode;     // ibv_wc_opcode
    uint8_t last_flags;    // the RingHeader flags of its last fragment
    uint8_t local_access;  // ibv_access_flags
    uint8_t remote_access;

    bool consumes_receive() const { return last_flags != 0; }
    os::CopyDirection get_direction() const {
        return ring_opcode == link::RingOpcode::read ? os::CopyDirection::from_peer
                                                     : os::CopyDirection::to_peer;
    }
};

constexpr uint8_t with_immediate =
    link::RingHeader::last_fragment | link::RingHeader::with_immediate;
constexpr uint8_t with_invalidate =
    link::RingHeader::last_fragment | link::RingHeader::with_invalidate;

/// Indexed by ibv_wr_opcode.
constexpr std::array<OpcodeInfo, 10> opcode_table{{
    {link::RingOpcode::write, IBV_WC_RDMA_WRITE, 0, 0, IBV_ACCESS_REMOTE_WRITE},
    {link::RingOpcode::write, IBV_WC_RDMA_WRITE, with_immediate, 0, IBV_ACCESS_REMOTE_WRITE},
    {link::RingOpcode::send, IBV_WC_SEND, link::RingHeader::last_fragment},
    {link::RingOpcode::send, IBV_WC_SEND, with_immediate},
    {link::RingOpcode::read, IBV_WC_RDMA_READ, 0, IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_READ},
    {link::RingOpcode::compare_swap, IBV_WC_COMP_SWAP, 0, IBV_ACCESS_LOCAL_WRITE,
     IBV_ACCESS_REMOTE_ATOMIC},
    {link::RingOpcode::fetch_add, IBV_WC_FETCH_ADD, 0, IBV_ACCESS_LOCAL_WRITE,
     IBV_ACCESS_REMOTE_ATOMIC},
    {.wc_opcode = IBV_WC_LOCAL_INV},
    {.wc_opcode = IBV_WC_BIND_MW},
    {link::RingOpcode::send, IBV_WC_SEND, with_invalidate},
}};
static_assert(IBV_WR_SEND_WITH_INV == opcode_table.size() - 1);

/// The opcode's bit in an opcode set, which equals its ibv_qp_create_send_ops_flags value.
constexpr uint32_t get_opcode_bit(ibv_wr_opcode opcode) {
    return 1U << opcode;
}

/// These change an MW, and involve no peer.
constexpr uint32_t window_opcodes = IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW;

constexpr uint32_t get_supported_opcodes(ibv_qp_type type) {
    constexpr uint32_t sends = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    constexpr uint32_t writes = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    if (type == IBV_QPT_UD) return sends;
    if (type == IBV_QPT_UC) return sends | writes | window_opcodes | IBV_QP_EX_WITH_SEND_WITH_INV;
    return (1U << opcode_table.size()) - 1;
}

/// Adapters ignore IBV_SEND_INLINE on READs and atomics.
inline bool is_inline(const ibv_send_wr& wr) {
    return (wr.send_flags & IBV_SEND_INLINE) != 0 && opcode_table[wr.opcode].local_access == 0;
}

inline uint8_t get_header_flags(const ibv_send_wr& wr) {
    return (wr.send_flags & IBV_SEND_SOLICITED) != 0 ? link::RingHeader::solicited : 0;
}

}  // namespace pinbell::verbs
