#include "stress/model/model_process.h"

#include <algorithm>
#include <bit>
#include <vector>

namespace sanity::model {
namespace {

struct WrId {
    std::uint32_t index;
    std::uint16_t connection;
    std::uint16_t is_receive;
};

std::uint64_t make_wr_id(std::size_t connection, std::size_t index, bool is_receive) {
    return std::bit_cast<std::uint64_t>(WrId{static_cast<std::uint32_t>(index),
                                             static_cast<std::uint16_t>(connection), is_receive});
}

std::size_t find_next_receive(const Batch& batch, std::size_t index) {
    while (index < batch.count && !batch.requests[index].uses_receive()) ++index;
    return index;
}

ScopedTrace make_trace(const char* operation, const Batch& batch, std::size_t index) {
    const PlannedRequest& planned = batch.requests[index];
    const InjectedError injected_error = batch.valid_count == batch.count
                                             ? InjectedError::none
                                             : batch.requests[batch.valid_count].injected_error;
    return ScopedTrace(
        "%s request %zu of %zu: opcode %d, %zu bytes, flags %u; injected error %d at %zu",
        operation, index, batch.count, planned.opcode, planned.length, planned.flags,
        static_cast<int>(injected_error), batch.valid_count);
}

}  // namespace

void ModelProcess::post_early_receives() const {
    for (std::size_t connection = 0; connection < connection_count; ++connection) {
        if (get_receiver(connection) == process_)
            post_receives(connection, 0,
                          shared_state_.round.batches[connection].early_receive_count);
    }
}

void ModelProcess::run_round() const {
    const ScopedTrace trace("in round %lu, process %zu", shared_state_.round_number, process_);
    for (std::size_t connection = 0; connection < connection_count; ++connection) {
        if (get_sender(connection) == process_) post_requests(connection);
    }
    for (std::size_t connection = 0; connection < connection_count; ++connection) {
        const Batch& batch = shared_state_.round.batches[connection];
        if (get_receiver(connection) == process_)
            post_receives(connection, batch.early_receive_count, batch.count);
    }
    if (shared_state_.round.idle_process == process_)
        CHECK(wait_until([&] { return shared_state_.finished_count == process_count - 1; }));
    poll_completions(false);
    ++shared_state_.finished_count;
}

void ModelProcess::verify_round() const {
    const ScopedTrace trace("after round %lu, process %zu", shared_state_.round_number, process_);
    for (std::size_t connection = 0; connection < connection_count; ++connection) {
        const Batch& batch = shared_state_.round.batches[connection];
        if (get_receiver(connection) == process_ && batch.valid_count != batch.count)
            shared_state_.connections[connection].receiver.set_state(IBV_QPS_ERR);
    }
    poll_completions(true);
    ibv_wc extra{};
    CHECK_EQ(ibv_poll_cq(endpoint_.cq.raw, 1, &extra), 0);

    const Bytes& expected = shared_state_.processes[process_].expected;
    if (std::equal(expected.begin(), expected.end(), endpoint_.memory.bytes)) return;
    const auto* mismatch_position =
        std::mismatch(expected.begin(), expected.end(), endpoint_.memory.bytes).first;
    harness::fail_test(SourceLocation(), "byte %td differs from the model's",
                       mismatch_position - expected.begin());
}

void ModelProcess::post_receives(std::size_t connection, std::size_t first, std::size_t end) const {
    const Batch& batch = shared_state_.round.batches[connection];
    const Span lane = shared_state_.processes[process_].lanes[batch.remote_lane];
    ibv_qp* const qp = shared_state_.connections[connection].receiver.raw;
    for (std::size_t index = first; (index = find_next_receive(batch, index)) < end; ++index) {
        std::vector<ibv_sge> sges;
        for (const auto [offset, length] : batch.requests[index].receive.get_extents())
            sges.push_back(lane.subspan(offset, length).to_sge());
        ibv_recv_wr receive{make_wr_id(connection, index, true), nullptr, sges.data(),
                            static_cast<int>(sges.size())};
        ibv_recv_wr* bad_wr = nullptr;
        CHECK_EQ(qp->srq != nullptr ? ibv_post_srq_recv(qp->srq, &receive, &bad_wr)
                                    : ibv_post_recv(qp, &receive, &bad_wr),
                 0);
    }
}

void ModelProcess::post_requests(std::size_t connection) const {
    const Batch& batch = shared_state_.round.batches[connection];
    const Qp& qp = shared_state_.connections[connection].sender;
    std::vector<WorkRequest> chain;
    for (std::size_t index = 0; index < batch.count; ++index) {
        if (qp.config.uses_builders) {
            qp.post(make_request(connection, index));
            continue;
        }
        chain.push_back(make_request(connection, index));
        if (!batch.requests[index].ends_chain) continue;
        for (std::size_t i = 1; i < chain.size(); ++i)
            chain[i - 1].get_send_wr()->next = chain[i].get_send_wr();
        ibv_send_wr* bad_wr = nullptr;
        CHECK_EQ(ibv_post_send(qp.raw, chain.front().get_send_wr(), &bad_wr), 0);
        chain.clear();
    }
}

WorkRequest ModelProcess::make_request(std::size_t connection, std::size_t index) const {
    const Batch& batch = shared_state_.round.batches[connection];
    const PlannedRequest& planned = batch.requests[index];
    const SharedState::Process& self = shared_state_.processes[process_];
    const SharedState::Process& peer = shared_state_.processes[get_receiver(connection)];
    Span local_range = self.lanes[batch.local_lane];
    Span remote_range = peer.lanes[batch.remote_lane];
    if (planned.injected_error == InjectedError::stale_lkey)
        local_range = local_range.with_key(self.stale_key);
    if (planned.injected_error == InjectedError::stale_rkey)
        remote_range = remote_range.with_key(peer.stale_key);
    if (planned.injected_error == InjectedError::unmapped_lkey) local_range = self.unmapped;
    if (planned.injected_error == InjectedError::unmapped_rkey) remote_range = peer.unmapped;
    if (planned.injected_error == InjectedError::permission_denied)
        remote_range = peer.local_only.subspan(get_lane_offset(batch.remote_lane), lane_bytes);
    // Inline data is addressed by its virtual address, not by its iova.
    if ((planned.flags & IBV_SEND_INLINE) != 0)
        local_range = make_span(local_range.bytes, local_range.size);

    WorkRequest request(planned.opcode,
                        remote_range.subspan(planned.remote_offset, planned.length));
    for (const auto [offset, length] : planned.local.get_extents())
        request.add_sge(local_range.subspan(offset, length));
    if (planned.is_atomic()) request.set_operands(planned.operand, planned.swap);
    if (planned.has_immediate())
        request.get_send_wr()->imm_data = htobe32(static_cast<std::uint32_t>(planned.operand));
    request.set_wr_id(make_wr_id(connection, index, false)).get_send_wr()->send_flags =
        planned.flags;
    return request;
}

void ModelProcess::poll_completions(bool includes_unused_receives) const {
    for (std::size_t connection = 0; connection < connection_count; ++connection) {
        const Batch& batch = shared_state_.round.batches[connection];
        const SharedState::Connection& qp_pair = shared_state_.connections[connection];
        const std::size_t receives_end = includes_unused_receives ? batch.count : batch.valid_count;
        while (get_sender(connection) == process_ && qp_pair.next_sent < batch.count) {
            const ScopedTrace trace =
                make_trace("waiting for the send of", batch, qp_pair.next_sent);
            poll_completion();
        }
        while (get_receiver(connection) == process_ &&
               find_next_receive(batch, qp_pair.next_received) < receives_end) {
            const ScopedTrace trace = make_trace("waiting for the receive of", batch,
                                                 find_next_receive(batch, qp_pair.next_received));
            poll_completion();
        }
    }
}

void ModelProcess::poll_completion() const {
    const ibv_wc completion = endpoint_.cq.wait_for_completion();
    const auto wr_id = std::bit_cast<WrId>(completion.wr_id);
    CHECK_LT(wr_id.connection, connection_count);
    const Batch& batch = shared_state_.round.batches[wr_id.connection];
    CHECK_LT(wr_id.index, batch.count);
    const ScopedTrace trace = make_trace("checking", batch, wr_id.index);
    SharedState::Connection& qp_pair = shared_state_.connections[wr_id.connection];
    CHECK_EQ(completion.qp_num,
             (wr_id.is_receive ? qp_pair.receiver : qp_pair.sender).address.qp_number);
    if (wr_id.is_receive) {
        CHECK_EQ(wr_id.index, find_next_receive(batch, qp_pair.next_received));
        qp_pair.next_received = wr_id.index + 1;
        return check_recv_completion(batch, wr_id.index, completion);
    }
    while (!has_completion(batch, qp_pair.next_sent)) ++qp_pair.next_sent;
    CHECK_EQ(wr_id.index, qp_pair.next_sent++);
    check_send_completion(batch, wr_id.index, completion);
}

}  // namespace sanity::model
