#include "participant.hpp"

#include "failure.hpp"

namespace pinbell::validation {

// The target opens the device only after the initiator has, so that a failure is reported once.
Participant::Participant(Role role, PeerProcess& peer, SharedArea& shared_area,
                         const Options& options)
    : role_(role),
      peer_(peer),
      shared_area_(shared_area),
      peer_record_(is_initiator() ? pinbell_qp_record{} : peer.receive<pinbell_qp_record>()),
      endpoint_(options.device) {
    peer_.send(endpoint_.get_qp().record());
    if (is_initiator()) peer_record_ = peer_.receive<pinbell_qp_record>();
    endpoint_.get_qp().connect(peer_record_);
    wait_at_barrier();
}

void Participant::replace_buffer(Memory memory, const Layout& layout) {
    if (layout.message_bytes > endpoint_.get_max_message_bytes()) {
        throw Failure("the message size is {}, but {} supports at most {}",
                      host::format_size(layout.message_bytes), endpoint_.get_device_name(),
                      host::format_size(endpoint_.get_max_message_bytes()));
    }
    // Both old buffers count against the user's memlock limit until they are freed.
    buffer_.reset();
    wait_at_barrier();
    buffer_.emplace(endpoint_.get_device(), memory, layout);
    peer_.send(buffer_->get_remote_buffer());
    remote_ = peer_.receive<RemoteBuffer>();
}

void Participant::wait_at_barrier() {
    struct BarrierMessage {};
    peer_.send(BarrierMessage{});
    peer_.receive<BarrierMessage>();
}

}  // namespace pinbell::validation
