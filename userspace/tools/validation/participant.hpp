#pragma once

#include <chrono>
#include <optional>

#include "buffer.hpp"
#include "endpoint.hpp"
#include "options.hpp"
#include "peer_process.hpp"
#include "shared_area.hpp"

namespace pinbell::validation {

using Seconds = std::chrono::duration<double>;

enum class Role { initiator, target };

// The state of one process of the pair: a connected endpoint and a registered buffer.
class Participant {
public:
    Participant(Role role, PeerProcess& peer, SharedArea& shared_area, const Options& options);

    bool is_initiator() const { return role_ == Role::initiator; }
    PeerProcess& get_peer() { return peer_; }
    SharedArea& get_shared_area() { return shared_area_; }
    Endpoint& get_endpoint() { return endpoint_; }
    const Buffer& get_buffer() const { return *buffer_; }
    const Layout& get_layout() const { return buffer_->get_layout(); }

    // Collective: both processes must call these in the same order.
    void replace_buffer(Memory memory, const Layout& layout);
    void wait_at_barrier();

    // Posts one message, after waiting for a free send queue entry.
    void post_send(ibv_wr_opcode opcode, size_t local_slot, size_t remote_slot, bool signalled) {
        wait_for_sends(Endpoint::queue_depth - 1);
        endpoint_.post_send(
            opcode, buffer_->get_sge(local_slot),
            {remote_.address + get_layout().get_slot_offset(remote_slot), remote_.rkey}, signalled);
    }

    void post_receive(size_t slot) { endpoint_.post_receive(buffer_->get_sge(slot)); }

    void wait_for_sends(uint64_t max_outstanding = 0) {
        if (endpoint_.get_outstanding_count() <= max_outstanding) return;
        peer_.spin_until([&] {
            endpoint_.poll_sends();
            return endpoint_.get_outstanding_count() <= max_outstanding;
        });
    }

    // Waits for the next message.
    void wait_for_receive() {
        if (pending_receive_count_ == 0) {
            wait_until([&] {
                return (pending_receive_count_ =
                            endpoint_.poll_receives(get_layout().message_bytes));
            });
        }
        --pending_receive_count_;
    }

    // Periodically polls the send CQ, because after an error completion `done` never becomes true.
    template <class Condition>
    void wait_until(const Condition& done) {
        unsigned attempt_count = 0;
        peer_.spin_until([&] {
            if (done()) return true;
            if (++attempt_count % 256 == 0) endpoint_.poll_sends();
            return false;
        });
    }

private:
    Role role_;
    PeerProcess& peer_;
    SharedArea& shared_area_;
    pinbell_qp_record peer_record_{};
    Endpoint endpoint_;
    std::optional<Buffer> buffer_;
    RemoteBuffer remote_{};
    size_t pending_receive_count_ = 0;  // messages polled but not yet waited for
};

template <class Work>
Seconds measure_time(const Work& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::steady_clock::now() - start;
}

}  // namespace pinbell::validation
