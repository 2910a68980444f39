#include "rendezvous/message_channel.hpp"

#include "os/protocol.hpp"

namespace pinbell::rendezvous {
namespace {

constexpr uint32_t max_inline_bytes = 64;
constexpr uint64_t slot_count = 8;
/// A wr_id is channel id * wr_ids_per_channel + slot, where slot is a receive slot or send_slot.
constexpr uint64_t send_slot = slot_count;
constexpr uint64_t wr_ids_per_channel = slot_count + 1;

}  // namespace

SendBuffer::SendBuffer(const Device& device, const MessageHeader& header, std::string_view body)
    : bytes_(os::encode_frame(header, body)) {
    if (bytes_.size() <= max_inline_bytes) return;
    memory_ = Memory(bytes_.size());
    bytes_.copy(static_cast<char*>(memory_.get()), bytes_.size());
    region_ = Region(device, memory_.get(), bytes_.size(), 0);
}

MessageChannel::MessageChannel(const Device& device, const CompletionQueue& cq, uint64_t id,
                               size_t max_body_bytes)
    : id_(id),
      slot_bytes_(sizeof(MessageHeader) + max_body_bytes),
      slots_(slot_count * slot_bytes_),
      region_(device, slots_.get(), slot_count * slot_bytes_, IBV_ACCESS_LOCAL_WRITE),
      qp_(device, cq, cq,
          {.max_send_sge = 1, .max_recv_sge = 1, .max_inline_data = max_inline_bytes}) {
    for (uint64_t slot = 0; slot < slot_count; ++slot) post_receive(slot);
}

uint64_t MessageChannel::get_channel_id(const ibv_wc& completion) {
    return completion.wr_id / wr_ids_per_channel;
}

bool MessageChannel::can_send() const {
    return pending_sends_.size() + slot_count < max_completion_count;
}

void MessageChannel::post_receive(uint64_t slot) {
    ibv_sge sge = region_.sge(slot * slot_bytes_, slot_bytes_);
    ibv_recv_wr request{.wr_id = id_ * wr_ids_per_channel + slot, .sg_list = &sge, .num_sge = 1};
    is_disconnected_ |= !qp_.post(request);
}

void MessageChannel::send(std::shared_ptr<const SendBuffer> send_buffer) {
    const auto length = static_cast<uint32_t>(send_buffer->bytes_.size());
    ibv_sge sge = send_buffer->region_
                      ? send_buffer->region_.sge(0, length)
                      : ibv_sge{reinterpret_cast<uintptr_t>(send_buffer->bytes_.data()), length};
    ibv_send_wr request{.wr_id = id_ * wr_ids_per_channel + send_slot,
                        .sg_list = &sge,
                        .num_sge = 1,
                        .opcode = IBV_WR_SEND,
                        .send_flags = IBV_SEND_SIGNALED};
    if (!send_buffer->region_) request.send_flags |= IBV_SEND_INLINE;
    is_disconnected_ = is_disconnected_ || !can_send() || !qp_.post(request);
    if (!is_disconnected_) pending_sends_.push_back(std::move(send_buffer));
}

std::optional<Message> MessageChannel::handle_completion(const ibv_wc& completion) {
    const uint64_t slot = completion.wr_id % wr_ids_per_channel;
    if (slot == send_slot) pending_sends_.pop_front();
    if (completion.status != IBV_WC_SUCCESS) {
        is_disconnected_ = true;
        return std::nullopt;
    }
    if (slot == send_slot) return std::nullopt;

    std::string_view frame(static_cast<const char*>(slots_.get()) + slot * slot_bytes_,
                           completion.byte_len);
    const auto header = os::decode_header<MessageHeader>(frame);
    if (!header) {
        is_disconnected_ = true;
        return std::nullopt;
    }
    Message message{*header, std::string(frame)};  // copied before the slot is posted again
    post_receive(slot);
    return message;
}

}  // namespace pinbell::rendezvous
