// Group messages by SEND and RECV over one QP. The owner polls the CQ. Not thread-safe.
#pragma once

#include <pinbell/pinbell.hpp>

#include <deque>

#include "rendezvous/group_protocol.hpp"

namespace pinbell::rendezvous {

/// A serialized message, which any number of channels can send.
class SendBuffer {
public:
    SendBuffer(const Device& device, const MessageHeader& header, std::string_view body);

private:
    friend class MessageChannel;

    const std::string bytes_;
    Memory memory_;  // empty for an inline send
    Region region_;
};

class MessageChannel {
public:
    /// The maximum number of outstanding WRs, and so of CQEs, of one channel.
    static constexpr uint32_t max_completion_count = 32;

    /// `id` must be nonzero.
    MessageChannel(const Device& device, const CompletionQueue& cq, uint64_t id,
                   size_t max_body_bytes);

    static uint64_t get_channel_id(const ibv_wc& completion);
    const QueuePair& get_qp() const { return qp_; }
    bool is_disconnected() const { return is_disconnected_; }
    /// Whether the completion of every send has been handled.
    bool is_idle() const { return pending_sends_.empty(); }
    bool can_send() const;

    /// Never blocks. A full send queue marks the channel as disconnected.
    void send(std::shared_ptr<const SendBuffer> send_buffer);
    std::optional<Message> handle_completion(const ibv_wc& completion);

private:
    void post_receive(uint64_t slot);

    const uint64_t id_;
    const size_t slot_bytes_;
    const Memory slots_;
    const Region region_;
    std::deque<std::shared_ptr<const SendBuffer>> pending_sends_;
    const QueuePair qp_;  // destroyed before the buffers that its WRs refer to
    bool is_disconnected_ = false;
};

}  // namespace pinbell::rendezvous
