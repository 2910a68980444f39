// The membership state machine: epochs, collectives (barrier, exchange) and heartbeat timeouts.
// It does no I/O and reads no clock.
#pragma once

#include "rendezvous/group_protocol.hpp"

namespace pinbell::launch {

class GroupState {
public:
    using Broadcast =
        std::function<void(const rendezvous::MessageHeader& header, std::string_view body)>;

    static constexpr uint32_t heartbeats_per_timeout = 4;

    GroupState(uint32_t size, Broadcast broadcast);

    /// Marks `hello.rank` as connected. Returns false unless the rank is reserved for that process.
    bool try_join(const rendezvous::MemberHello& hello);
    /// Throws if members call different collectives.
    void handle_message(uint32_t rank, const rendezvous::Message& message);
    /// Called when the member's channel has failed.
    void handle_disconnect(uint32_t rank);
    /// Called once per heartbeat interval. Returns the ranks that have newly timed out.
    std::vector<uint32_t> count_missed_heartbeats();

    /// Reserves `rank` for the process that is started next, and returns the rank's restart count.
    uint32_t reserve_rank(uint32_t rank);
    /// Called when the member's process has exited. `reason` is broadcast to the other members.
    void release_rank(uint32_t rank, std::string_view reason);

    bool has_joined(uint32_t rank) const { return ranks_[rank].has_joined; }
    /// Whether a member waits for the group to form, and whether a replacement is the cause.
    bool is_forming() const { return !is_formed_ && waiter_count_ != 0; }
    bool is_recovering() const { return replacement_count_ != replacement_count_at_formation_; }
    /// The rank whose loss ended the last epoch, until release_rank() is called for it.
    std::optional<uint32_t> get_first_lost_rank() const { return first_lost_rank_; }
    uint64_t get_checkpoint_count() const { return checkpoint_count_; }

private:
    struct RankState {
        uint32_t start_count = 0;
        bool is_reserved = false;
        bool has_joined = false;
        bool is_connected = false;     // its messages are processed
        bool is_disconnected = false;  // its channel failed without a leave message
        bool is_waiting = false;       // for the group to form, or for a collective's result
        uint32_t missed_heartbeats = 0;
        std::string note;
    };

    void handle_join(uint32_t rank);
    void handle_collective(uint32_t rank, const rendezvous::Message& message);
    /// Returns true, and clears all waiters, if every rank is now waiting.
    bool mark_waiting(RankState& state);
    void clear_waiters();
    void mark_lost(uint32_t rank, std::string_view reason);
    void end_epoch(uint32_t rank, std::string_view reason);

    const Broadcast broadcast_;
    std::vector<RankState> ranks_;
    bool is_formed_ = false;
    std::optional<uint32_t> first_lost_rank_;
    uint64_t epoch_ = 0;
    uint32_t waiter_count_ = 0;
    rendezvous::MessageKind collective_kind_{};
    uint32_t replacement_count_ = 0;
    uint32_t replacement_count_at_formation_ = 0;
    uint64_t checkpoint_count_ = 0;
    std::string last_checkpoint_;  // encoded as a note list
};

}  // namespace pinbell::launch
