// The requester's fast path: a WR of one SGE that needs one step. It leaves every error to the
// general path, and so keeps its state in registers. Locals of class type are not const here,
// because GCC keeps a const aggregate in memory.
#include "verbs/requester.hpp"
#include "verbs/requester_steps.hpp"

namespace pinbell::verbs {
namespace {

bool maps_whole_range(const link::Route& route, uint32_t length) {
    return route.path == link::Path::mapped && route.length == length;
}

}  // namespace

// Flattened here, before link time, so that GCC replaces `wqe` by scalars.
[[gnu::hot, gnu::flatten]] bool Requester::try_fast_path(const ibv_send_wr& wr, WqeState& state) {
    if (wr.num_sge != 1) return false;
    auto epoch = check_connection();
    if (!epoch) return false;
    Wqe wqe{wr, state, *epoch};
    std::byte* local = nullptr;
    if (!resolve_single_sge(wqe, local)) return false;

    if (is_plain_send(wr)) return try_fast_send(wqe, local);
    if (wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
        return try_fast_atomic(wqe, local);
    return (wr.opcode == IBV_WR_RDMA_WRITE || wr.opcode == IBV_WR_RDMA_READ) &&
           try_fast_rdma(wqe, local);
}

link::TxChannel::Burst Requester::send_burst(const ibv_send_wr* wr, uint32_t max_count) {
    auto epoch = check_connection();
    if (!epoch) return {};
    const auto prepare_next = [&](link::RingHeader& header, link::ContiguousPayload& payload) {
        if (max_count-- == 0 || !is_burst_eligible(*wr)) return false;
        WqeState state;
        Wqe wqe{*wr, state, *epoch};
        std::byte* local = nullptr;
        if (!resolve_single_sge(wqe, local) || !prepare_fast_send(wqe, header)) return false;
        payload = {local};
        remote_->advance_recv_index();
        count_queued_bytes(wqe, link::Path::queued, state.length);
        wr = wr->next;
        return true;
    };
    const auto burst = tx_channel_->enqueue_burst(*epoch, nak_record_, prepare_next);
    if (burst.first_pending_ack != 0) last_sequence_ = burst.first_pending_ack + burst.count - 1;
    return burst;
}

/// Returns false unless the SEND fits the first SGE of the next receive WQE, and the ring is its
/// cheapest path.
bool Requester::prepare_fast_send(const Wqe& wqe, link::RingHeader& header) const {
    const uint32_t length = wqe.state.length;
    if (length > queued_over_copied_max_bytes || remote_->uses_srq()) return false;
    const ibv_sge sge = remote_->peek_first_sge();
    link::AccessRequest access = make_receive_access(sge.lkey, sge.addr, length);
    access.required_flags |= link::access_direct;  // any other region needs an immediate ACK
    link::Region region;
    if (length > sge.length || !check_remote_access(access, region)) return false;
    if (length > queued_over_mapped_max_bytes && tx_channel_->get_remote_memory().can_map(region))
        return false;
    header = make_header(wqe, wqe.get_opcode().last_flags, length, sge.lkey, sge.addr);
    return true;
}

bool Requester::try_fast_send(const Wqe& wqe, const std::byte* local) {
    link::RingHeader header;
    if (!prepare_fast_send(wqe, header) ||
        !enqueue_message(wqe, header, link::ContiguousPayload{local}, link::AckMode::on_revocation))
        return false;
    remote_->advance_recv_index();
    count_queued_bytes(wqe, link::Path::queued, wqe.state.length);
    return true;
}

bool Requester::try_fast_rdma(const Wqe& wqe, std::byte* local) {
    const auto& rdma = wqe.wr.wr.rdma;
    const uint32_t length = wqe.state.length;
    auto target =
        resolve_remote_range(wqe, make_rkey_access(wqe, rdma.rkey, rdma.remote_addr, length));
    if (!target) return false;
    link::Route route = select_route(*target, length);
    return maps_whole_range(route, length) && copy_direct(wqe, route, *target, local);
}

bool Requester::try_fast_atomic(const Wqe& wqe, std::byte* local) {
    if (wqe.state.length != atomic_bytes) return false;
    const auto& atomic = wqe.wr.wr.atomic;
    auto target = resolve_remote_range(
        wqe, make_rkey_access(wqe, atomic.rkey, atomic.remote_addr, atomic_bytes));
    if (!target) return false;
    link::Route route = select_route(*target, atomic_bytes);
    // On pinned memory an atomic can fail after it took effect, and falling back would repeat it.
    return maps_whole_range(route, atomic_bytes) && !route.via_module &&
           execute_mapped_atomic(wqe, route, *target, local);
}

}  // namespace pinbell::verbs
