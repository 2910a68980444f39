#include "cm/connection.hpp"

#include "cm/id.hpp"
#include "cm/process.hpp"
#include "os/random.hpp"

namespace pinbell::cm {
namespace {

using Kind = Message::Kind;

constexpr auto time_wait_duration = std::chrono::seconds(1);

/// Used when conn_param is null.
constexpr rdma_conn_param default_conn_param{.responder_resources = RDMA_MAX_RESP_RES,
                                             .initiator_depth = RDMA_MAX_INIT_DEPTH,
                                             .retry_count = max_retry_count,
                                             .rnr_retry_count = max_retry_count};

uint8_t select_read_depth(const char* name, uint8_t requested, uint8_t default_value) {
    if (requested == RDMA_MAX_RESP_RES) return default_value;  // RDMA_MAX_INIT_DEPTH is the same
    if (requested > extensions.max_reads_in_flight)
        os::throw_error(EINVAL, "{} is {}; the limit is {}", name, requested,
                        extensions.max_reads_in_flight);
    return requested;
}

os::IpAddress to_ip_address(const sockaddr& field) {
    const auto address = os::IpAddress::from_sockaddr(&field);
    if (!address)
        os::throw_error(EINVAL, "id->route has address family {}; expected AF_INET or AF_INET6",
                        field.sa_family);
    return *address;
}

/// Returns an empty descriptor if there is no listener. Releases the lock, because a listener in
/// this process holds it while it waits for the request.
os::Descriptor send_request(rdma_port_space space, const Message& request) {
    const Ports& ports = Process::get_current().get_ports();
    const UnlockGuard unlock_guard;
    os::Descriptor socket = ports.connect_to_listener(space, request.destination);
    if (socket) send_message(socket, request);
    return socket;
}

bool has_receive_completions(const Id& id) {
    return id.qp && extensions.has_completions(id.qp->recv_cq);
}

}  // namespace

Message Connection::make_message(Kind kind, const rdma_conn_param* conn_param) const {
    if (!conn_param && !id_.qp && !id_.is_datagram())
        os::throw_error(EINVAL,
                        "conn_param is null; an id without a queue pair needs conn_param->qp_num");
    const rdma_conn_param& effective_param = conn_param ? *conn_param : default_conn_param;
    Message message{.kind = kind,
                    .flow_control = effective_param.flow_control,
                    .retry_count = std::min(effective_param.retry_count, max_retry_count),
                    .rnr_retry_count = effective_param.rnr_retry_count,
                    .srq = id_.qp ? uint8_t{id_.qp->srq != nullptr} : effective_param.srq,
                    .qp_type = id_.qp_type,
                    .qp_number = id_.qp ? id_.qp->qp_num : effective_param.qp_num,
                    .psn = psn_,
                    .ece_vendor = (kind == Kind::request ? local_ece_ : remote_ece_).vendor_id,
                    .ece_options = local_ece_.options};
    message.set_private_data(id_.is_datagram(), effective_param.private_data,
                             effective_param.private_data_len);
    if (id_.is_datagram()) return message;
    const uint8_t max_read_depth = extensions.max_reads_in_flight;
    message.responder_resources =
        select_read_depth("responder_resources", effective_param.responder_resources,
                          params_ ? params_->responder_resources : max_read_depth);
    message.initiator_depth =
        select_read_depth("initiator_depth", effective_param.initiator_depth,
                          params_ ? params_->initiator_depth : max_read_depth);
    return message;
}

void Connection::negotiate_params(const Message& message, uint8_t retry_count) {
    params_ = NegotiatedParams{.remote_qp_number = message.qp_number,
                               .send_psn = message.psn,
                               .receive_psn = psn_,
                               .responder_resources = message.initiator_depth,
                               .initiator_depth = message.responder_resources,
                               .retry_count = retry_count,
                               .rnr_retry_count = message.rnr_retry_count,
                               .allows_remote_reads = message.initiator_depth != 0};
    remote_ece_ = {.vendor_id = message.ece_vendor, .options = message.ece_options};
}

void Connection::fill_event(const Message& message, Event& event) const {
    if (!id_.is_datagram()) {
        event.param.conn = {.responder_resources = message.initiator_depth,
                            .initiator_depth = message.responder_resources,
                            .flow_control = message.flow_control,
                            .retry_count = message.retry_count,
                            .rnr_retry_count = message.rnr_retry_count,
                            .srq = message.srq,
                            .qp_num = message.qp_number};
    } else if (message.kind == Kind::reply) {
        event.param.ud = {.ah_attr = Process::get_current().get_adapter().get_ah_attr(),
                          .qp_num = message.qp_number,
                          .qkey = RDMA_UDP_QKEY};
    }
    event.set_private_data(message.get_private_data(id_.is_datagram()));
}

void Connection::attach_socket(os::Descriptor socket, State state) {
    // The passive side of a UD exchange receives nothing further, not even the peer's exit.
    if (!id_.is_datagram() || state == State::awaiting_reply)
        watch_.emplace(id_, socket, [this] { process_message(); });
    socket_ = std::move(socket);
    state_ = state;
    id_.state = IdState::connecting;
}

void Connection::close_socket() {
    watch_.reset();
    socket_ = {};
    state_ = State::closed;
}

// Calls from the application.

void Connection::connect(const rdma_conn_param* conn_param) {
    id_.check_state({IdState::route_resolved}, "has resolved its route but not connected");
    psn_ = os::get_random_bits() & psn_mask;
    Message request = make_message(Kind::request, conn_param);
    request.source = to_ip_address(id_.route.addr.src_addr);
    request.destination = to_ip_address(id_.route.addr.dst_addr);
    retry_count_ = request.retry_count;
    if (os::Descriptor socket = send_request(id_.ps, request))
        return attach_socket(std::move(socket), State::awaiting_reply);
    os::log_info("rdma_connect: no listener on port {} of {}", request.destination.get_port(),
                 request.destination.format_host());
    id_.state = IdState::connecting;
    on_rejected(RejectReason::no_listener);
}

void Connection::on_request(os::Descriptor socket, const Message& request) {
    psn_ = os::get_random_bits() & psn_mask;
    negotiate_params(request, request.retry_count);
    attach_socket(std::move(socket), State::awaiting_accept);
}

void Connection::accept(const rdma_conn_param* conn_param) {
    if (state_ != State::awaiting_accept || !params_)
        os::throw_error(EINVAL, "the id has no request to accept, or its peer has cancelled it");
    Message reply = make_message(Kind::reply, conn_param);
    reply.retry_count = 0;  // the active side's value applies to both
    params_->responder_resources = reply.responder_resources;
    params_->initiator_depth = reply.initiator_depth;
    if (!id_.is_datagram()) connect_qp(id_);
    send_message(socket_, reply);
    state_ = State::awaiting_ready;
    if (id_.is_datagram()) close_socket();
}

void Connection::reject(const void* private_data, uint8_t length, RejectReason reason) {
    if (state_ != State::awaiting_accept && state_ != State::awaiting_establish)
        os::throw_error(EINVAL, "the id has no request or response to reject");
    Message rejection{.kind = Kind::reject, .reason = static_cast<uint8_t>(reason)};
    rejection.set_private_data(id_.is_datagram(), private_data, length);
    send_message(socket_, rejection);
    close_socket();
}

void Connection::establish() {
    if (id_.qp) os::throw_error(EINVAL, "an id with a queue pair is established without this call");
    if (state_ != State::awaiting_establish)
        os::throw_error(EINVAL, "the id has no response to confirm");
    send_message(socket_, {.kind = Kind::ready});
    state_ = State::established;
}

void Connection::notify(ibv_event_type type) {
    if (type != IBV_EVENT_COMM_EST)
        os::throw_error(EINVAL, "event is {}; expected IBV_EVENT_COMM_EST", static_cast<int>(type));
    if (state_ == State::established)
        os::throw_error(EISCONN, "the connection is already established");
    if (state_ != State::awaiting_ready)
        os::throw_error(EINVAL, "the id has not accepted a request");
    is_notified_ = true;
    on_ready();
}

bool Connection::disconnect() {
    set_qp_error_state(id_);
    if (state_ == State::idle) os::throw_error(EINVAL, "the id was never connected");
    if (state_ == State::closed) return false;
    on_disconnected();
    return true;
}

void Connection::set_local_ece(const ibv_ece* ece) {
    if (id_.qp || dereference(ece, "ece").vendor_id == 0 || ece->comp_mask != 0)
        os::throw_error(
            EINVAL,
            "expected an id without a queue pair, a non-zero ece->vendor_id, and ece->comp_mask 0");
    local_ece_ = *ece;
}

void Connection::get_remote_ece(ibv_ece* ece) const {
    if (id_.qp) os::throw_error(EINVAL, "the id has a queue pair; expected one without");
    dereference(ece, "ece") = remote_ece_;
}

// Messages from the peer. A message that is invalid in the current state counts as a disconnect.

void Connection::process_message() {
    const auto message = receive_message(socket_);
    if (!message) return;
    if (message->kind == Kind::reply && state_ == State::awaiting_reply) return on_reply(*message);
    if (message->kind == Kind::ready && state_ == State::awaiting_ready) return on_ready();
    if (message->kind == Kind::ready && std::exchange(is_notified_, false)) return;
    if (state_ == State::established) {
        return has_receive_completions(id_) ? schedule_step(extensions.libfabric_disconnect_delay,
                                                            &Connection::on_disconnected)
                                            : on_disconnected();
    }
    const bool rejected = message->kind == Kind::reject;
    const bool for_option =
        rejected && RejectReason{message->reason} == RejectReason::vendor_option;
    Event& event =
        on_rejected(for_option ? RejectReason::vendor_option : RejectReason::consumer_defined);
    if (rejected) event.set_private_data(message->get_private_data(id_.is_datagram()));
}

void Connection::on_reply(const Message& reply) {
    negotiate_params(reply, retry_count_);
    if (id_.is_datagram()) {
        close_socket();
    } else if (!id_.qp) {
        state_ = State::awaiting_establish;
        return fill_event(reply, id_.push_event(RDMA_CM_EVENT_CONNECT_RESPONSE));
    } else if (const int error = os::catch_to_errno("connecting", [&] { connect_qp(id_); })) {
        set_qp_error_state(id_);
        close_socket();
        return fill_event(reply, id_.push_event(RDMA_CM_EVENT_CONNECT_ERROR, -error));
    } else {
        send_message(socket_, {.kind = Kind::ready});
        state_ = State::established;
    }
    fill_event(reply, id_.push_event(RDMA_CM_EVENT_ESTABLISHED));
}

void Connection::on_ready() {
    state_ = State::established;
    id_.push_event(RDMA_CM_EVENT_ESTABLISHED);
}

Event& Connection::on_rejected(RejectReason reason) {
    close_socket();
    if (id_.is_datagram()) {
        constexpr int unsupported = 1;  // InfiniBand's statuses for a service ID resolution
        constexpr int rejected = 2;
        return id_.push_event(RDMA_CM_EVENT_UNREACHABLE,
                              reason == RejectReason::no_listener ? unsupported : rejected);
    }
    set_qp_error_state(id_);
    return id_.push_event(RDMA_CM_EVENT_REJECTED, static_cast<int>(reason));
}

// Some applications keep their QP until TIMEWAIT_EXIT; others do not expect that event immediately.
void Connection::on_disconnected() {
    close_socket();
    id_.push_event(RDMA_CM_EVENT_DISCONNECTED);
    schedule_step(time_wait_duration, &Connection::on_time_wait_exit);
}

void Connection::on_time_wait_exit() {
    id_.push_event(RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

void Connection::schedule_step(os::Duration delay, void (Connection::*step)()) {
    const auto run_step = [this, step] {
        watch_.reset();
        timer_.reset();
        (this->*step)();
    };
    watch_.reset();
    socket_ = {};  // first, to free a descriptor for the timer
    const int error = os::catch_to_errno("delaying an event", [&] {
        const os::Timer& timer = timer_.emplace();
        timer.fire_after(delay);
        watch_.emplace(id_, timer.get_descriptor(), run_step);
    });
    if (error != 0) run_step();
}

}  // namespace pinbell::cm
