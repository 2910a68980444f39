#include "cm/listener.hpp"

#include "cm/id.hpp"
#include "cm/process.hpp"

namespace pinbell::cm {

Listener::Listener(Id& id, const Binding& binding)
    : id_(id),
      binding_(binding),
      named_socket_(Process::get_current().get_ports().get_directory(), binding.get_name()) {
    for (const os::Descriptor& listener : named_socket_.get_listeners()) {
        if (listener)
            watches_.emplace_back(id, listener, [this, &listener] { accept_connection(listener); });
    }
}

void Listener::accept_connection(const os::Descriptor& listener) {
    os::Descriptor socket = os::accept_connection(listener);
    if (!socket || !os::is_same_user(socket)) return;
    // The request follows within microseconds. Waiting for it avoids an EAGAIN after the channel
    // has polled readable. At most one idle connection at a time causes this delay.
    constexpr int request_timeout_ms = 20;
    if (pending_connections_.empty()) os::wait_for_packet(socket, request_timeout_ms);
    std::list<PendingConnection> new_connections(1);  // closes the socket if watching it throws
    const auto pending = new_connections.begin();
    pending->socket = std::move(socket);
    pending->watch.emplace(id_, pending->socket, [this, pending] { receive_request(pending); });
    pending_connections_.splice(pending_connections_.end(), new_connections);
    receive_request(pending);
}

void Listener::receive_request(std::list<PendingConnection>::iterator pending) {
    const auto message = receive_message(pending->socket);
    if (!message) return;
    os::Descriptor socket = std::move(pending->socket);
    pending_connections_.erase(pending);
    if (message->kind == Message::Kind::request) handle_request(std::move(socket), *message);
}

void Listener::handle_request(os::Descriptor socket, const Message& request) {
    const auto source = os::IpAddress::from_sockaddr(request.source.get_sockaddr());
    const auto destination = os::IpAddress::from_sockaddr(request.destination.get_sockaddr());
    if (!source || !destination || destination->get_port() != binding_.address.get_port()) return;
    if (request.qp_type != id_.qp_type) return;  // RDMA_PS_IB has ids of each type
    auto child = id_.make_child();
    destination->copy_to(child->route.addr.src_storage);
    source->copy_to(child->route.addr.dst_storage);
    child->attach_to_device();
    child->attach_path();
    Connection& connection = child->connection;
    connection.on_request(std::move(socket), request);
    connection.fill_event(request, id_.push_connect_request(std::move(child)));
}

}  // namespace pinbell::cm
