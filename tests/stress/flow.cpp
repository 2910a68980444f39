#include "stress/flow.h"

#include <algorithm>

namespace sanity {
namespace {

enum Kind { writes, reads, sends, adds, kind_count };

constexpr std::size_t max_outstanding = 8;
constexpr std::size_t receive_count = Flow::slot_count / kind_count;
constexpr std::uint64_t first_receive_id = std::uint64_t{1} << 60;

// Returns how many of the first `count` requests are of `kind`.
std::size_t count_requests(std::size_t count, Kind kind) {
    return (std::min(count, Flow::slot_count) + kind_count - 1 - kind) / kind_count;
}

Span get_counter(Span memory) {
    return memory.get_slot(2 * Flow::slot_count, Flow::slot_bytes).get_word();
}

}  // namespace

Span Flow::get_local_slot(Span memory, std::size_t index) const {
    return memory.get_slot(index, slot_bytes).first(plan_.sizes[index]);
}

Span Flow::get_target_slot(Span memory, std::size_t index) const {
    return memory.get_slot(slot_count + index, slot_bytes).first(plan_.sizes[index]);
}

void Flow::initialize_memory(Span memory, const Plan& plan) {
    get_counter(memory).store(0);
    for (std::size_t index = 0; index < slot_count; ++index) {
        const bool is_read = index % kind_count == reads;
        const auto slot = [&](bool is_target) {
            return memory.get_slot((is_target ? slot_count : 0) + index, slot_bytes)
                .first(plan.sizes[index]);
        };
        slot(is_read).fill_pattern(plan.pattern + index);
        slot(!is_read).fill_poison();
    }
}

Flow::Flow(const Qp& qp, const Plan& plan, SharedProgress& own, const SharedProgress& other)
    : qp_(qp), plan_(plan), own_(own), other_(other) {
    for (std::size_t i = 0; i < receive_count; ++i)
        qp.post_recv(get_target_slot(own.memory, i * kind_count + sends), first_receive_id + i);
}

WorkRequest Flow::make_request(std::size_t index) const {
    if (index >= slot_count)
        return make_rdma_read(get_counter(own_.memory).get_word(1), get_counter(other_.memory));
    const Span local_range = get_local_slot(own_.memory, index);
    const Span remote_range = get_target_slot(other_.memory, index);
    if (index % kind_count == writes) return make_rdma_write(local_range, remote_range);
    if (index % kind_count == reads) return make_rdma_read(local_range, remote_range);
    if (index % kind_count == sends) return make_send(local_range);
    return make_fetch_add(local_range.get_word(), get_counter(other_.memory), 1);
}

bool Flow::run_step() {
    if (!has_failed() && posted_count_ - completed_count_ < max_outstanding) {
        qp_.post(make_request(posted_count_).set_wr_id(posted_count_));
        ++posted_count_;
    }
    return poll_completion();
}

bool Flow::is_complete() const {
    return own_.success_count == slot_count && received_count_ == receive_count;
}

bool Flow::poll_completion() {
    ibv_wc completion{};
    if (CHECK_OK(ibv_poll_cq(qp_.raw->send_cq, 1, &completion)) == 0) return false;
    const ScopedTrace trace("completion %#lx, with status %d", completion.wr_id, completion.status);
    completion.wr_id >= first_receive_id ? check_recv_completion(completion)
                                         : check_send_completion(completion);
    return true;
}

void Flow::check_send_completion(const ibv_wc& completion) {
    const std::size_t index = completed_count_++;
    CHECK_EQ(completion.wr_id, index);
    if (has_failed()) CHECK_EQ(completion.status, IBV_WC_WR_FLUSH_ERR);
    if (completion.status != IBV_WC_SUCCESS) ++failure_count_;
    if (has_failed() || index >= slot_count) return;
    const Span local_range = get_local_slot(own_.memory, index);
    if (index % kind_count == reads) local_range.expect_pattern(plan_.pattern + index);
    if (index % kind_count == adds) CHECK_EQ(local_range.load(), index / kind_count);
    ++own_.success_count;
}

void Flow::check_recv_completion(const ibv_wc& completion) {
    CHECK_EQ(completion.wr_id, first_receive_id + recv_completion_count_++);
    if (completion.status != IBV_WC_SUCCESS) return;
    const std::size_t index = received_count_++ * kind_count + sends;
    CHECK_EQ(received_count_, recv_completion_count_);
    CHECK_EQ(completion.byte_len, plan_.sizes[index]);
    get_target_slot(own_.memory, index).expect_pattern(plan_.pattern + index);
}

// SENDs are excluded: their data is guaranteed only if the receiver survives to poll.
void Flow::check_effects(Span target, std::size_t success_count, std::size_t attempted) const {
    for (std::size_t index = writes; index < success_count; index += kind_count)
        get_target_slot(target, index).expect_pattern(plan_.pattern + index);
    CHECK_LE(count_requests(success_count, adds), get_counter(target).load());
    CHECK_LE(get_counter(target).load(), count_requests(attempted, adds));
}

void Flow::verify_results() {
    qp_.set_state(IBV_QPS_ERR);
    // An SRQ's unreserved WQEs are not flushed.
    const bool flushes = qp_.raw->srq == nullptr;
    CHECK(wait_until([&] {
        while (poll_completion()) continue;
        return completed_count_ == posted_count_ &&
               (!flushes || recv_completion_count_ == receive_count);
    }));
    CHECK_LE(count_requests(other_.success_count, sends), received_count_);
    check_effects(own_.memory, other_.success_count, other_.success_count + max_outstanding);
    if (other_.has_address) check_effects(other_.memory, own_.success_count, posted_count_);
}

}  // namespace sanity
