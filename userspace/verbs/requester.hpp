// The requester of an RC or UC QP: issues one send WQE, or as much of it as is possible now.
//
//   requester_steps.hpp       the checks and transfers from which both paths are built
//   requester_fast_path.cpp   one SGE in one step, inlined into post_send
//   requester.cpp             the general path: any WQE, resumable, and reporting every error
//   requester_connection.cpp  finding the remote QP
//   requester_queuing.cpp     WRITEs and READs that go through the ring to save a system call
//   requester_acks.cpp        ACKs, NAKs (including RNR) and unreachable peers
#pragma once

#include <expected>
#include <optional>

#include "link/local_process.hpp"
#include "link/remote_endpoint.hpp"
#include "link/stats_layout.hpp"
#include "os/cached_clock.hpp"
#include "verbs/local_buffers.hpp"
#include "verbs/queuing_policy.hpp"
#include "verbs/wqe_state.hpp"

namespace pinbell::verbs {

/// The state of a WQE that has been issued or has failed.
struct AckResult {
    enum Kind {
        complete,
        pending,
        retransmit,  // RNR NAK: this WQE and all later ones must be issued again
    };

    Kind kind;
    ibv_wc_status status = IBV_WC_SUCCESS;
};

/// Guarded by the QP's lock.
class Requester {
public:
    Requester(link::LocalProcess& process, uint32_t qp_number, ibv_qp_type type, uint32_t domain,
              link::ByteCounters& counters);

    /// `peer` is null if no process owns `remote_qp_number`. `first_psn` may be link::no_psn.
    void connect(link::Peer* peer, uint32_t remote_qp_number, uint32_t first_psn);
    void disconnect();

    /// Issues a WR of one SGE that needs one step, in a third of execute()'s instructions.
    /// Returns false, having reported nothing, if execute() must handle it.
    bool try_fast_path(const ibv_send_wr& wr, WqeState& state);
    /// Issues up to `max_count` leading WRs of a chain on the fast path, with one memory barrier.
    link::TxChannel::Burst send_burst(const ibv_send_wr* wr, uint32_t max_count);
    static bool is_burst_eligible(const ibv_send_wr& wr) {
        return is_plain_send(wr) && wr.num_sge == 1 &&
               wr.sg_list[0].length <= link::inline_payload_bytes;
    }

    /// Like try_fast_path(), for a WRITE or READ while is_streaming().
    bool try_continue_stream(const ibv_send_wr& wr, WqeState& state);
    /// Issues any WR, resuming at `state.done_bytes`.
    [[gnu::noinline]] IssueResult execute(const ibv_send_wr& wr, WqeState& state);

    AckResult poll_ack(const WqeState& state);
    /// Discards outstanding ACKs, so that no READ or atomic response writes to local memory.
    void cancel_pending_acks();
    /// UC: drops WQEs that stall for `cause` until the peer makes progress. Returns false if
    /// `cause` does not allow dropping.
    bool start_dropping(IssueError cause);
    /// Wakes the peer's progress thread to consume the ring.
    void request_peer_progress() const {
        if (tx_channel_) tx_channel_->request_peer_progress();
    }

    /// Whether a queued request may not have taken effect yet.
    bool has_queued_requests() const {
        return last_queued_sequence_ != 0 && !tx_channel_->is_delivered(last_queued_sequence_);
    }
    /// Whether the WQE is a queued request that is known to have taken effect.
    bool is_delivered(const WqeState& state) const {
        return state.is_queued && state.status == IBV_WC_SUCCESS &&
               tx_channel_->is_delivered(state.sequence) && nak_record_.sequence == 0;
    }
    /// Whether the responder is polling for queued requests.
    bool is_streaming() const { return queuing_.is_streaming(); }
    /// Makes the queued requests take effect. Returns false if the peer must make progress first.
    [[gnu::noinline]] bool flush_queued_requests();
    bool handle_queue_timeout(os::Clock::time_point now);

    /// If true, ACKs may be waiting for the peer to poll.
    bool uses_remote_srq() const { return remote_ && remote_->uses_srq(); }
    bool awaits_srq_reservation() const {
        return srq_reservation_ != 0 && !tx_channel_->is_acknowledged(srq_reservation_);
    }
    uint32_t get_remote_qp_number() const { return remote_qp_number_; }
    /// The remote QP's min_rnr_timer. Valid once execute() has returned receiver_not_ready.
    uint32_t get_rnr_timer() const { return remote_->get_rnr_timer(); }

private:
    // Up to these lengths, two copies of a SEND through the ring cost less than one direct copy:
    // the mapped path adds cache misses, and the copied path a system call.
    static constexpr uint32_t queued_over_mapped_max_bytes = 256;
    static constexpr uint32_t queued_over_copied_max_bytes = 16 * 1024;

    using Buffer = LocalBuffers::Buffer;

    /// One attempt to issue a WQE.
    struct Wqe {
        const OpcodeInfo& get_opcode() const { return opcode_table[wr.opcode]; }
        bool is_send() const { return get_opcode().ring_opcode == link::RingOpcode::send; }

        const ibv_send_wr& wr;
        WqeState& state;
        uint32_t observed_epoch = 0;  // the peer's revocation epoch, loaded before any check
    };

    /// The general path's additional state.
    struct GeneralWqe : Wqe {
        explicit GeneralWqe(const Wqe& wqe) : Wqe(wqe) {}

        bool is_last_fragment_queued = false;
        LocalBuffers local;
    };

    struct RangeError {
        bool is_denied_by_qp = false;  // by qp_access_flags; the key was not checked
        link::AccessError key_error = link::AccessError::none;
    };

    using RangeResult = std::expected<link::RemoteRange, RangeError>;
    using CopyResult = std::expected<void, link::CopyStatus>;

    static bool is_plain_send(const ibv_send_wr& wr) {
        return wr.opcode == IBV_WR_SEND || wr.opcode == IBV_WR_SEND_WITH_IMM;
    }

    // requester_steps.hpp
    inline std::optional<uint32_t> check_connection() const;
    inline bool resolve_single_sge(const Wqe& wqe, std::byte*& local) const;
    inline link::AccessRequest make_rkey_access(const Wqe& wqe, uint32_t rkey, uint64_t iova,
                                                uint32_t length) const;
    inline link::AccessRequest make_receive_access(uint32_t lkey, uint64_t iova,
                                                   uint32_t length) const;
    inline RangeResult resolve_remote_range(const Wqe& wqe,
                                            const link::AccessRequest& access) const;
    inline std::expected<void, RangeError> check_remote_access(const link::AccessRequest& access,
                                                               link::Region& region) const;
    inline link::Route select_route(const link::RemoteRange& target, uint32_t length);
    inline bool can_access_directly();
    inline CopyResult copy_direct(const Wqe& wqe, const link::Route& route,
                                  const link::RemoteRange& target, std::byte* local);
    inline CopyResult execute_mapped_atomic(const Wqe& wqe, const link::Route& route,
                                            const link::RemoteRange& target, std::byte* local);
    inline link::RingHeader make_header(const Wqe& wqe, uint8_t flags, uint32_t length = 0,
                                        uint32_t key = 0, uint64_t iova = 0) const;
    template <class Payload>
    IssueResult enqueue_message(const Wqe& wqe, const link::RingHeader& header,
                                const Payload& payload, link::AckMode ack_mode,
                                Buffer response = {});
    inline void count_queued_bytes(const Wqe& wqe, link::Path path, uint32_t length);
    inline void count_direct_bytes(const Wqe& wqe, const link::Route& route);

    // requester_fast_path.cpp
    bool prepare_fast_send(const Wqe& wqe, link::RingHeader& header) const;
    bool try_fast_send(const Wqe& wqe, const std::byte* local);
    bool try_fast_rdma(const Wqe& wqe, std::byte* local);
    bool try_fast_atomic(const Wqe& wqe, std::byte* local);

    // requester.cpp
    IssueResult dispatch_opcode(GeneralWqe& wqe);
    IssueResult execute_send(GeneralWqe& wqe);
    IssueResult execute_rdma(GeneralWqe& wqe);
    IssueResult execute_atomic(GeneralWqe& wqe);
    IssueResult check_atomic(const GeneralWqe& wqe, const link::AccessRequest& access);
    IssueResult enqueue_atomic(const GeneralWqe& wqe);
    IssueResult transfer_range(GeneralWqe& wqe, const link::AccessRequest& access);
    IssueResult transfer_fragment(GeneralWqe& wqe, const link::RemoteRange& target, Buffer buffer);
    IssueResult enqueue_fragment(GeneralWqe& wqe, link::Path path, const link::RemoteRange& target,
                                 Buffer buffer);
    IssueResult consume_remote_wqe(const GeneralWqe& wqe);
    [[gnu::noinline]] IssueResult send_to_srq(const GeneralWqe& wqe);
    [[gnu::noinline]] IssueResult reserve_srq_wqe(const Wqe& wqe);
    [[gnu::cold, gnu::noinline]] void cancel_srq_reservation();

    // requester_queuing.cpp
    IssueResult queue_or_copy(GeneralWqe& wqe, const link::Route& route,
                              const link::RemoteRange& target, Buffer buffer);
    bool can_queue_request() const;
    IssueResult queue_request(const Wqe& wqe, uint32_t rkey, uint64_t iova, Buffer buffer,
                              uint32_t reserved_bytes);
    [[gnu::noinline]] void probe_responder();

    // requester_connection.cpp
    [[gnu::noinline]] IssueResult resolve_remote_qp(Wqe& wqe);
    IssueResult acquire_tx_channel(const Wqe& wqe);
    IssueResult check_first_psn(const Wqe& wqe, const link::RemoteEndpoint& remote) const;
    IssueResult send_establishment_notice(const link::RemoteEndpoint& remote);

    // requester_acks.cpp
    AckResult handle_nak(link::NakCode nak_code);
    void handle_rnr_nak();
    [[gnu::noinline]] IssueResult handle_receiver_not_ready(const Wqe& wqe);
    [[gnu::cold, gnu::noinline]] IssueResult handle_range_error(const Wqe& wqe,
                                                                const link::AccessRequest& access,
                                                                RangeError error);
    [[gnu::noinline]] IssueResult handle_copy_error(const Wqe& wqe, link::CopyStatus status);
    [[gnu::cold, gnu::noinline]] IssueResult send_nak(const Wqe& wqe, link::NakCode nak_code);
    [[gnu::cold, gnu::noinline]] IssueResult drop_wqe(const Wqe& wqe);
    [[gnu::cold, gnu::noinline]] ibv_wc_status report_peer_unreachable() const;

    link::LocalProcess& process_;
    const link::SegmentLayout& segment_;
    const uint32_t qp_number_;
    const ibv_qp_type type_;
    const uint32_t domain_;
    link::ByteCounters& counters_;

    link::Peer* peer_ = nullptr;
    uint32_t remote_qp_number_ = 0;
    uint32_t first_psn_ = link::no_psn;
    link::TxChannel* tx_channel_ = nullptr;
    std::optional<link::RemoteEndpoint> remote_;
    link::CachedMapping cached_mapping_;
    link::SequenceNumber last_sequence_ = 0;  // of the last message that only an ACK completes
    /// The remote QP's receive counts are valid only once the peer has consumed this message.
    link::SequenceNumber previous_connection_sequence_ = 0;
    link::NakRecord nak_record_;
    /// The message that reserved a WQE of the remote SRQ; 0 once that WQE is consumed.
    link::SequenceNumber srq_reservation_ = 0;
    /// After an RNR NAK the responder discards messages until a reservation flagged rnr_retry.
    bool is_rnr_retry_ = false;
    /// Starts at 0, so UC does not wait for a peer that has never posted a receive.
    uint32_t posted_count_at_timeout_ = 0;
    bool is_peer_unresponsive_ = false;

    QueuingPolicy queuing_;
    os::CachedClock clock_;
    link::SequenceNumber last_queued_sequence_ = 0;
    link::SequenceNumber last_acked_sequence_ = 0;  // at the last QueuingPolicy::record_progress()
    link::SequenceNumber probe_sequence_ = 0;
};

}  // namespace pinbell::verbs
