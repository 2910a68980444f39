#include "launch/group_state.hpp"

#include <format>
#include <utility>

#include "os/error.hpp"

namespace pinbell::launch {

using rendezvous::MessageKind;

GroupState::GroupState(uint32_t size, Broadcast broadcast)
    : broadcast_(std::move(broadcast)), ranks_(size) {}

/// Counts intervals, not elapsed time, so that suspending the launcher does not time out its
/// members.
std::vector<uint32_t> GroupState::count_missed_heartbeats() {
    std::vector<uint32_t> unresponsive_ranks;
    for (uint32_t rank = 0; rank < ranks_.size(); ++rank) {
        RankState& state = ranks_[rank];
        const bool is_expected = state.is_connected || (state.is_disconnected && is_forming());
        if (!is_expected || ++state.missed_heartbeats <= heartbeats_per_timeout) continue;
        mark_lost(rank, "has timed out");
        unresponsive_ranks.push_back(rank);
    }
    return unresponsive_ranks;
}

uint32_t GroupState::reserve_rank(uint32_t rank) {
    const uint32_t restart_count = ranks_[rank].start_count;
    ranks_[rank] = {.start_count = restart_count + 1, .is_reserved = true};
    if (restart_count != 0) ++replacement_count_;
    return restart_count;
}

void GroupState::release_rank(uint32_t rank, std::string_view reason) {
    mark_lost(rank, reason);
    if (first_lost_rank_ == rank) first_lost_rank_.reset();
    ranks_[rank].is_reserved = false;
}

bool GroupState::try_join(const rendezvous::MemberHello& hello) {
    if (hello.protocol != rendezvous::protocol_version || hello.rank >= ranks_.size()) return false;
    RankState& state = ranks_[hello.rank];
    if (!state.is_reserved || hello.restarts + 1 != state.start_count) return false;
    state.is_reserved = false;
    state.has_joined = state.is_connected = true;
    return true;
}

void GroupState::handle_message(uint32_t rank, const rendezvous::Message& message) {
    if (!ranks_[rank].is_connected) return;
    ranks_[rank].missed_heartbeats = 0;
    const MessageKind kind = message.header.kind;
    if (kind == MessageKind::join) handle_join(rank);
    if (kind == MessageKind::leave) mark_lost(rank, "has left");
    if (kind == MessageKind::barrier || kind == MessageKind::exchange)
        handle_collective(rank, message);
    if (kind == MessageKind::checkpoint) {
        ++checkpoint_count_;
        last_checkpoint_.clear();
        rendezvous::append_note(last_checkpoint_, message.body);
    }
}

void GroupState::handle_join(uint32_t rank) {
    end_epoch(rank, "is forming it again");
    if (!mark_waiting(ranks_[rank])) return;
    is_formed_ = true;
    first_lost_rank_.reset();
    replacement_count_at_formation_ = replacement_count_;
    broadcast_({MessageKind::formed, replacement_count_, ++epoch_}, last_checkpoint_);
}

void GroupState::handle_collective(uint32_t rank, const rendezvous::Message& message) {
    if (!is_formed_ || message.header.epoch != epoch_) return;
    if (waiter_count_ != 0 && message.header.kind != collective_kind_)
        os::throw_formatted(
            "rank {} and another called different collectives: barrier and exchange", rank);
    collective_kind_ = message.header.kind;
    ranks_[rank].note = message.body;
    if (!mark_waiting(ranks_[rank])) return;
    std::string notes;
    if (collective_kind_ == MessageKind::exchange) {
        for (const RankState& state : ranks_) rendezvous::append_note(notes, state.note);
    }
    broadcast_({MessageKind::result, 0, epoch_}, notes);
}

bool GroupState::mark_waiting(RankState& state) {
    if (!std::exchange(state.is_waiting, true)) ++waiter_count_;
    if (waiter_count_ < ranks_.size()) return false;
    clear_waiters();
    return true;
}

void GroupState::clear_waiters() {
    for (RankState& state : ranks_) state.is_waiting = false;
    waiter_count_ = 0;
}

/// The process may have exited, or its host may be unreachable while its prefix command hangs.
void GroupState::handle_disconnect(uint32_t rank) {
    if (!ranks_[rank].is_connected) return;
    mark_lost(rank, "has disconnected");
    ranks_[rank].is_disconnected = true;
}

void GroupState::mark_lost(uint32_t rank, std::string_view reason) {
    RankState& state = ranks_[rank];
    state.is_connected = state.is_disconnected = false;
    if (is_formed_) first_lost_rank_ = rank;
    if (std::exchange(state.is_waiting, false)) --waiter_count_;
    end_epoch(rank, reason);
}

void GroupState::end_epoch(uint32_t rank, std::string_view reason) {
    if (!std::exchange(is_formed_, false)) return;
    clear_waiters();
    broadcast_({MessageKind::changed, 0, epoch_}, std::format("rank {} {}", rank, reason));
}

}  // namespace pinbell::launch
