#include "endpoint.hpp"

#include <array>

#include "failure.hpp"

namespace pinbell::validation {
namespace {

constexpr uint64_t signal_interval = 32;

using Completions = std::array<ibv_wc, 16>;

std::span<const ibv_wc> poll_cq(const CompletionQueue& queue, Completions& buffer,
                                const char* kind) {
    const std::span completions(buffer.data(),
                                queue.poll(static_cast<int>(buffer.size()), buffer.data()));
    for (const ibv_wc& completion : completions) {
        if (completion.status != IBV_WC_SUCCESS) {
            throw CompletionFailure("a {} completed with '{}'", kind,
                                    ibv_wc_status_str(completion.status));
        }
    }
    return completions;
}

}  // namespace

void Endpoint::post_send(ibv_wr_opcode opcode, ibv_sge local, RemoteBuffer remote, bool signalled) {
    // Not zeroed as a whole, which would cost as much as a small transfer.
    ibv_send_wr request;
    request.wr_id = ++posted_count_;
    request.next = nullptr;
    request.sg_list = &local;
    request.num_sge = 1;
    request.opcode = opcode;
    request.send_flags = signalled || posted_count_ % signal_interval == 0 ? IBV_SEND_SIGNALED : 0;
    request.imm_data = 0;
    request.wr.rdma = {remote.address, remote.rkey};
    if (!qp_.post(request)) throw Failure("the send queue is full");
}

void Endpoint::post_receive(ibv_sge local) {
    ibv_recv_wr request = {.sg_list = &local, .num_sge = 1};
    if (!qp_.post(request)) throw Failure("the receive queue is full");
}

void Endpoint::poll_sends() {
    Completions buffer;
    const auto completions = poll_cq(send_cq_, buffer, "work request");
    if (!completions.empty()) completed_count_ = completions.back().wr_id;
}

size_t Endpoint::poll_receives(size_t message_bytes) {
    Completions buffer;
    const auto completions = poll_cq(recv_cq_, buffer, "receive");
    for (const ibv_wc& completion : completions) {
        if (completion.byte_len != message_bytes) {
            throw Failure("a receive completed with byte_len {}; expected {}", completion.byte_len,
                          message_bytes);
        }
    }
    return completions.size();
}

}  // namespace pinbell::validation
