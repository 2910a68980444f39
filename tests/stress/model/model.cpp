#include "stress/model/model.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "verbs/fixture/device.h"

namespace sanity::model {
namespace {

std::vector<std::uint8_t> gather(const ExtentList& list, const std::uint8_t* lane) {
    std::vector<std::uint8_t> bytes;
    for (const auto [offset, length] : list.get_extents())
        bytes.insert(bytes.end(), lane + offset, lane + offset + length);
    return bytes;
}

void scatter(std::span<const std::uint8_t> bytes, const ExtentList& list, std::uint8_t* lane) {
    for (const auto [offset, length] : list.get_extents()) {
        const auto part = bytes.first(std::min(length, bytes.size()));
        std::ranges::copy(part, lane + offset);
        bytes = bytes.subspan(part.size());
    }
}

void apply_atomic(PlannedRequest& request, std::uint8_t* word) {
    std::uint64_t value = 0;
    std::memcpy(&value, word, sizeof value);
    if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        value += request.operand;
    } else if (request.swap % 2 == 0) {
        request.operand = std::exchange(value, request.swap);
    }
    std::memcpy(word, &value, sizeof value);
}

ibv_wc_status get_expected_status(const Batch& batch, std::size_t index) {
    if (index != batch.valid_count)
        return index < batch.valid_count ? IBV_WC_SUCCESS : IBV_WC_WR_FLUSH_ERR;
    const InjectedError injected_error = batch.requests[index].injected_error;
    if (injected_error == InjectedError::stale_lkey ||
        injected_error == InjectedError::unmapped_lkey)
        return IBV_WC_LOC_PROT_ERR;
    return injected_error == InjectedError::short_receive ? IBV_WC_REM_INV_REQ_ERR
                                                          : IBV_WC_REM_ACCESS_ERR;
}

ibv_wc_opcode get_expected_opcode(const PlannedRequest& request) {
    if (request.is_send()) return IBV_WC_SEND;
    if (!request.has_response()) return IBV_WC_RDMA_WRITE;
    if (!request.is_atomic()) return IBV_WC_RDMA_READ;
    return request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP;
}

}  // namespace

void execute_batch(Batch& batch, Bytes& sender, Bytes& receiver) {
    std::uint8_t* const local_range = &sender[get_lane_offset(batch.local_lane)];
    std::uint8_t* const remote_range = &receiver[get_lane_offset(batch.remote_lane)];
    for (PlannedRequest& request : std::span(batch.requests.data(), batch.valid_count)) {
        std::uint8_t* const target = remote_range + request.remote_offset;
        if (request.is_send()) {
            scatter(gather(request.local, local_range), request.receive, remote_range);
        } else if (request.has_response()) {
            scatter({target, request.length}, request.local, local_range);
            if (request.is_atomic()) apply_atomic(request, target);
        } else {
            std::ranges::copy(gather(request.local, local_range), target);
        }
    }
}

bool has_completion(const Batch& batch, std::size_t index) {
    return index >= batch.valid_count || (batch.requests[index].flags & IBV_SEND_SIGNALED) != 0;
}

void check_send_completion(const Batch& batch, std::size_t index, const ibv_wc& completion) {
    const PlannedRequest& request = batch.requests[index];
    // Soft-RoCE reports a different status for this.
    if (request.injected_error == InjectedError::short_receive && !is_pinbell_device())
        return CHECK_NE(completion.status, IBV_WC_SUCCESS);
    CHECK_EQ(completion.status, get_expected_status(batch, index));
    if (completion.status != IBV_WC_SUCCESS) return;
    CHECK_EQ(completion.opcode, get_expected_opcode(request));
    if (request.has_response()) CHECK_EQ(completion.byte_len, request.length);
}

void check_recv_completion(const Batch& batch, std::size_t index, const ibv_wc& completion) {
    const PlannedRequest& request = batch.requests[index];
    CHECK_EQ(completion.status == IBV_WC_SUCCESS, index < batch.valid_count);
    if (completion.status != IBV_WC_SUCCESS) return;
    CHECK_EQ(completion.opcode, request.is_send() ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
    CHECK_EQ(completion.byte_len, request.length);
    CHECK_EQ((completion.wc_flags & IBV_WC_WITH_IMM) != 0, request.has_immediate());
    if (request.has_immediate())
        CHECK_EQ(be32toh(completion.imm_data), static_cast<std::uint32_t>(request.operand));
}

}  // namespace sanity::model
