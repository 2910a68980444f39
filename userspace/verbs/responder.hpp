// The responder of a QP: executes the messages that peers put in their rings. No field of a message
// is trusted.
#pragma once

#include <span>
#include <vector>

#include "link/access.hpp"
#include "link/peer.hpp"
#include "link/ring_layout.hpp"

namespace pinbell::verbs {

class QueuePair;
class ReceiveQueue;
class WindowTable;
struct RecvCqe;

/// Guarded by the peer's inbound lock, or for UD by the dispatcher's datagram lock.
class Responder {
public:
    Responder(QueuePair& qp, ReceiveQueue& receive_queue, WindowTable& windows,
              const link::SegmentLayout& segment, uint16_t lid)
        : qp_(qp), receive_queue_(receive_queue), windows_(windows), segment_(segment), lid_(lid) {}

    /// `peer` is null for a UD QP.
    void open(uint32_t connection, const link::Endpoint& endpoint, link::Peer* peer);
    /// Rejects every later message with NakCode::connection_closed.
    void close() { mode_ = Mode::closed; }
    link::NakCode handle_message(const link::RingHeader& header, std::byte* payload);
    void handle_datagram(const link::RingHeader& header, const std::byte* payload);

    /// The multicast groups to which the QP is attached.
    std::vector<ibv_gid> groups;

private:
    enum class Mode : uint8_t {
        accepting,
        awaiting_first_message,
        awaiting_rnr_retry,  // after an RNR NAK, until a message flagged rnr_retry
        closed,
    };

    [[gnu::noinline]] link::NakCode update_mode(const link::RingHeader& header);
    link::NakCode handle_last_fragment(const link::RingHeader& header, std::byte* payload);
    link::NakCode dispatch_opcode(const link::RingHeader& header, std::byte* payload);
    link::NakCode store_payload(const link::RingHeader& header, const std::byte* payload);
    link::NakCode load_response(const link::RingHeader& header, std::byte* response);
    link::NakCode apply_atomic(const link::RingHeader& header, std::byte* payload);
    link::NakCode scatter_payload(const link::RecvWqe& wqe, uint32_t offset,
                                  std::span<const std::byte> bytes);
    RecvCqe make_recv_cqe(const link::RingHeader& header) const;
    bool accepts_datagram(const link::RingHeader& header, const std::byte* payload) const;
    link::LocalAccess resolve_rkey(const link::RingHeader& header, uint32_t required_flag,
                                   uint64_t length) const;
    link::LocalAccess resolve_receive_buffer(uint32_t key, uint64_t iova, uint64_t length) const;
    link::LocalAccess begin_access(const link::AccessRequest& access) const;
    [[gnu::cold, gnu::noinline]] void handle_nak(const link::RingHeader& header,
                                                 link::NakCode nak_code);

    QueuePair& qp_;
    ReceiveQueue& receive_queue_;
    WindowTable& windows_;
    const link::SegmentLayout& segment_;
    const uint16_t lid_;
    Mode mode_ = Mode::closed;
    uint32_t connection_ = 0;
    link::Peer* peer_ = nullptr;
    link::Endpoint endpoint_{};
};

}  // namespace pinbell::verbs
