// One side of a connection on pinbell0. The exchange is InfiniBand's: request (REQ), reply (REP)
// and ready (RTU). The socket then stays open, so that its closing reports the peer's exit. For UD
// ids the reply ends the exchange.
#pragma once

#include "cm/channel.hpp"
#include "cm/message.hpp"
#include "cm/qp_attributes.hpp"

namespace pinbell::cm {

/// The status of a REJECTED event, as InfiniBand numbers it.
enum class RejectReason : uint8_t { no_listener = 8, consumer_defined = 28, vendor_option = 35 };

class Connection {
public:
    explicit Connection(Id& id) : id_(id) {}

    void connect(const rdma_conn_param* conn_param);
    void on_request(os::Descriptor socket, const Message& request);
    void accept(const rdma_conn_param* conn_param);
    void reject(const void* private_data, uint8_t length, RejectReason reason);
    void establish();
    void notify(ibv_event_type type);
    /// Returns whether it queued an event, which it does not if the connection is already closed.
    bool disconnect();

    void set_local_ece(const ibv_ece* ece);
    void get_remote_ece(ibv_ece* ece) const;

    /// Fills in the event's parameters from the peer's request or reply.
    void fill_event(const Message& message, Event& event) const;
    /// Has a value once the peer's request or reply has arrived.
    const std::optional<NegotiatedParams>& get_negotiated_params() const { return params_; }

private:
    enum class State {
        idle,
        awaiting_reply,      // the active side
        awaiting_establish,  // the active side, with an application-managed QP
        awaiting_accept,     // the passive side
        awaiting_ready,      // the passive side
        established,
        closed,
    };

    Message make_message(Message::Kind kind, const rdma_conn_param* effective_param) const;
    void negotiate_params(const Message& message, uint8_t retry_count);
    void attach_socket(os::Descriptor socket, State state);
    void close_socket();

    void process_message();
    void on_reply(const Message& reply);
    void on_ready();
    Event& on_rejected(RejectReason reason);
    void on_disconnected();
    void on_time_wait_exit();
    /// Closes the socket and runs `step` after `delay`, or immediately if no timer can be created.
    void schedule_step(os::Duration delay, void (Connection::*step)());

    Id& id_;
    State state_ = State::idle;
    bool is_notified_ = false;  // established by rdma_notify(), before the peer's `ready`
    std::optional<NegotiatedParams> params_;
    uint32_t psn_ = 0;
    uint8_t retry_count_ = 0;  // as requested by the active side
    ibv_ece local_ece_{};
    ibv_ece remote_ece_{};
    os::Descriptor socket_;
    std::optional<os::Timer> timer_;
    std::optional<Watch> watch_;  // of socket_ or timer_
};

}  // namespace pinbell::cm
