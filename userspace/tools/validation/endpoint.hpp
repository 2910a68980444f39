#pragma once

#include <pinbell/pinbell.hpp>

#include <string>

#include "buffer.hpp"

namespace pinbell::validation {

// One RC QP and its CQs, on any verbs device. No method blocks.
class Endpoint {
public:
    static constexpr uint32_t queue_depth = 128;

    // An empty name means the default device.
    explicit Endpoint(const std::string& device) : device_(device.c_str()) {}

    std::string get_device_name() const { return device_.info().name; }
    size_t get_max_message_bytes() const { return device_.info().max_message_bytes; }
    const Device& get_device() const { return device_; }
    const QueuePair& get_qp() const { return qp_; }

    // Periodically signals a request even if `signalled` is false, so that the send queue drains.
    void post_send(ibv_wr_opcode opcode, ibv_sge local, RemoteBuffer remote, bool signalled);
    void post_receive(ibv_sge local);

    // The requests not yet known to be complete, as of the last poll_sends().
    uint64_t get_outstanding_count() const { return posted_count_ - completed_count_; }
    void poll_sends();

    // Returns the number of receive completions. Throws if one's length is not `message_bytes`.
    size_t poll_receives(size_t message_bytes);

private:
    Device device_;
    CompletionQueue send_cq_{device_, queue_depth};
    CompletionQueue recv_cq_{device_, queue_depth};
    QueuePair qp_{device_, send_cq_, recv_cq_, {queue_depth, queue_depth, 1, 1}};
    uint64_t posted_count_ = 0;
    uint64_t completed_count_ = 0;
};

}  // namespace pinbell::validation
