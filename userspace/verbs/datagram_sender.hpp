// The requester of a UD QP. It uses each destination's receive WQEs as flow-control credits,
// because it is so much faster than an adapter that it would overrun them.
#pragma once

#include <map>
#include <unordered_map>

#include "link/datagram_batch.hpp"
#include "link/remote_endpoint.hpp"
#include "verbs/address_handle.hpp"
#include "verbs/local_buffers.hpp"
#include "verbs/wait_budget.hpp"
#include "verbs/wqe_state.hpp"

namespace pinbell::verbs {

/// Guarded by the QP's lock.
class DatagramSender {
public:
    DatagramSender(Device& device, uint32_t qp_number, uint32_t domain,
                   link::ByteCounters& counters)
        : device_(device), qp_number_(qp_number), domain_(domain), counters_(counters) {}

    IssueResult execute(const ibv_send_wr& wr, WqeState& state, uint32_t local_qkey);

    /// The next five apply to the destination on which the last WQE stalled.
    void request_peer_progress() const;
    /// Whether it has a receive WQE, so that only the ring is full.
    bool has_credit() const { return destination_->credit > 0; }
    /// Whether it has no receive WQE, while this QP also sends to other destinations.
    bool blocks_other_destinations() const {
        return is_stalled_without_receive_ && sends_until_exclusive_ != 0;
    }
    WaitBudget& get_wait_budget() { return wait_budget_; }
    /// Drops its datagrams without waiting, until it posts a receive.
    void start_dropping();

    /// Between these calls, datagrams that would stall are sent in a DatagramBatch.
    void begin_batches() { is_batching_ = true; }
    void send_batches();

    void clear();

private:
    struct Datagram {
        void copy_to(std::byte* buffer, size_t) const;

        const AddressVector& address_vector;
        link::RingHeader header;
        uint32_t length;  // without the GRH
        LocalBuffers local;
    };

    struct Destination {
        uint32_t connection = 0;
        int32_t credit = 0;
        uint32_t posted_count_at_timeout = 0;  // 0 at first: no wait if it has never posted
    };

    struct Process {
        std::shared_ptr<link::Peer> peer;
        std::unordered_map<uint32_t, Destination> destinations;
        bool is_unresponsive = false;  // its hello timed out
        link::DatagramBatch batch;
    };

    [[gnu::noinline]] IssueResult send_to_group(Datagram& datagram, WqeState& state);
    IssueResult send_to_qp(uint32_t remote_qp_number, Datagram& datagram);
    [[gnu::cold, gnu::noinline]] IssueResult add_to_batch(uint32_t remote_qp_number,
                                                          Datagram& datagram);
    [[gnu::noinline]] void select_destination(uint32_t remote_qp_number);

    Device& device_;
    const uint32_t qp_number_;
    const uint32_t domain_;
    link::ByteCounters& counters_;
    std::unordered_map<uint32_t, Process> processes_;  // by process index
    std::map<std::pair<uint64_t, uint64_t>, link::MulticastTable::MemberList> groups_;  // by GID

    // The last destination; process_ is null if its process does not exist.
    uint32_t destination_qp_number_ = 0;
    Process* process_ = nullptr;
    Destination* destination_ = nullptr;
    uint32_t posted_count_at_stall_ = 0;
    bool is_stalled_without_receive_ = false;
    uint32_t sends_until_exclusive_ = 0;  // counts down from the last change of destination
    bool is_batching_ = false;
    WaitBudget wait_budget_;
};

}  // namespace pinbell::verbs
