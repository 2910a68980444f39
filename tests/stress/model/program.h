// One round of a random program: a batch of requests on each connection, run concurrently. A batch
// has exclusive use of one lane (a memory range) on each side, so only its own order matters.
#pragma once

#include <array>
#include <span>

#include "harness/seeded_random.h"
#include "verbs/fixture/queues.h"

namespace sanity::model {

inline constexpr std::size_t process_count = 3;
inline constexpr std::size_t connection_count = process_count * (process_count - 1);
inline constexpr std::size_t lane_count = 2 * (process_count - 1);
inline constexpr std::size_t lane_bytes = 160 * kib + 8;
inline constexpr std::size_t inline_bytes = 128;

// Lanes are not page-aligned, and share their first and last pages with unregistered bytes.
constexpr std::size_t get_lane_offset(std::size_t lane) {
    return 1000 + lane * (lane_bytes + 72);
}
inline constexpr std::size_t memory_bytes = get_lane_offset(lane_count);

constexpr std::size_t get_sender(std::size_t connection) {
    return connection % process_count;
}
constexpr std::size_t get_receiver(std::size_t connection) {
    return (connection + 1 + connection / process_count) % process_count;
}

struct Extent {
    std::size_t offset;  // in the lane
    std::size_t length;
};

struct ExtentList {
    std::size_t count = 0;
    std::array<Extent, 3> extents{};

    [[nodiscard]] std::span<const Extent> get_extents() const { return {extents.data(), count}; }
};

enum class InjectedError {
    none,
    stale_rkey,
    out_of_bounds,
    permission_denied,
    stale_lkey,
    short_receive,
    unmapped_lkey,
    unmapped_rkey
};

struct PlannedRequest {
    ibv_wr_opcode opcode;
    std::size_t length;
    ExtentList local;
    std::size_t remote_offset;
    ExtentList receive;
    std::uint64_t operand;  // the addend, the value to compare with, or the immediate
    std::uint64_t swap;
    unsigned flags;  // ibv_send_flags
    bool ends_chain;
    InjectedError injected_error;

    [[nodiscard]] bool is_send() const {
        return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
    }
    [[nodiscard]] bool has_immediate() const {
        return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    }
    [[nodiscard]] bool is_atomic() const {
        return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
    }
    [[nodiscard]] bool uses_receive() const { return is_send() || has_immediate(); }
    [[nodiscard]] bool has_response() const { return is_atomic() || opcode == IBV_WR_RDMA_READ; }
};

struct Batch {
    std::size_t local_lane;
    std::size_t remote_lane;
    std::size_t count;
    std::size_t valid_count;          // requests before the injected error
    std::size_t early_receive_count;  // requests whose receives are posted first
    std::array<PlannedRequest, 24> requests;
};

struct Round {
    std::array<Batch, connection_count> batches;
    /// Makes no library call after posting; none if process_count or more.
    std::size_t idle_process;
};

// Chooses the lanes and the idle process.
void plan_round(Round& round, harness::SeededRandom& random);
void plan_batch(Batch& batch, bool may_fail, harness::SeededRandom& random);

}  // namespace sanity::model
