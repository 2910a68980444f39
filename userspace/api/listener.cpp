// The handshake's server side. Unauthenticated connections are polled concurrently, so that an idle
// one does not block the others.
#include <format>
#include <list>

#include "api/handshake.hpp"
#include "os/host_address.hpp"
#include "os/socket.hpp"

namespace pinbell::api {
namespace {

constexpr size_t max_pending_connections = 64;

class Listener : public Handle<Listener, pinbell_listener> {
public:
    static constexpr const char* type_name = "listener";
    static constexpr const char* parameter_name = "listener";

    Listener(std::string_view bind_address, const Digest& key)
        : key_(key), socket_(os::listen_tcp(parse_address(bind_address).front())) {}

    /// Returns the next authenticated client, or no value after stop() or the deadline.
    std::optional<AuthChannel> wait_for_client(os::Deadline deadline);
    void stop_listening() {
        is_stopped_ = true;
        os::stop_listening(socket_);
    }
    bool is_stopped() const { return is_stopped_; }

private:
    std::optional<AuthChannel> poll_pending_connections();
    bool accept_connection();

    const Digest key_;
    const os::Descriptor socket_;
    std::atomic<bool> is_stopped_{false};
    std::timed_mutex lock_;  // guards pending_connections_
    std::list<AuthChannel> pending_connections_;

public:
    const std::string address = os::format_host_and_port(os::get_local_address(socket_));
};

std::optional<AuthChannel> Listener::wait_for_client(os::Deadline deadline) {
    const std::unique_lock guard(lock_, deadline.get_time_point());
    while (guard && !is_stopped_) {
        if (auto client = poll_pending_connections()) return client;
        const bool has_accepted = accept_connection();
        if (deadline.has_passed()) break;
        if (has_accepted) continue;
        std::vector sockets{socket_.get()};
        for (const AuthChannel& client : pending_connections_)
            sockets.push_back(client.get_socket());
        os::wait_for_input(sockets, deadline);
    }
    return std::nullopt;
}

std::optional<AuthChannel> Listener::poll_pending_connections() {
    using ReceiveStatus = AuthChannel::ReceiveStatus;
    for (auto iterator = pending_connections_.begin(); iterator != pending_connections_.end();) {
        const ReceiveStatus status = iterator->receive_message();
        if (status == ReceiveStatus::incomplete) {
            ++iterator;
            continue;
        }
        AuthChannel client = std::move(*iterator);
        iterator = pending_connections_.erase(iterator);
        if (status == ReceiveStatus::complete &&
            client.get_message().kind == Message::Kind::authenticate)
            return client;
        if (status != ReceiveStatus::bad_hmac) continue;
        os::log_warning("rejected a client at {}: it has a different secret", address);
        client.send_message({Message::Kind::reject});
    }
    return std::nullopt;
}

bool Listener::accept_connection() {
    os::Descriptor socket = os::accept_connection(socket_);
    if (!socket) return false;
    if (pending_connections_.size() == max_pending_connections) pending_connections_.pop_front();
    pending_connections_.emplace_back(std::move(socket), AuthChannel::Role::server, key_);
    return true;
}

}  // namespace
}  // namespace pinbell::api

using namespace pinbell::api;
namespace os = pinbell::os;

int pinbell_listen(const char* address, const char* secret, pinbell_listener** listener) {
    return call_control_path(__func__, [&] {
        pinbell_listener*& out = dereference(listener, "listener");
        out = new Listener(address ? address : "0", derive_key(secret));
    });
}

int pinbell_listener_address(pinbell_listener* listener, const char** address) {
    return call_control_path(__func__, [&] {
        dereference(address, "address") = Listener::find(listener).address.c_str();
    });
}

int pinbell_stop_listener(pinbell_listener* listener) {
    return call_control_path(__func__, [&] { Listener::find(listener).stop_listening(); });
}

int pinbell_close_listener(pinbell_listener* listener) {
    return call_control_path(__func__, [&] { delete &Listener::find(listener); });
}

int pinbell_accept(pinbell_listener* listener, pinbell_device* device, uint32_t qp_number,
                   pinbell_meeting* meeting, int timeout_ms) {
    return call_control_path(__func__, [&] {
        Listener& found = Listener::find(listener);
        QpHandshake handshake(Device::find(device).find_qp(qp_number), meeting);
        const auto deadline = make_deadline(timeout_ms);
        while (auto client = found.wait_for_client(deadline)) {
            if (handshake.run_server(*client)) return 0;
        }
        if (found.is_stopped())
            return -os::set_last_error(ECANCELED, "pinbell_accept",
                                       "the listener has been stopped");
        const std::string cause =
            std::format("no client with the same secret connected to {} within {} ms",
                        found.address, timeout_ms);
        return -os::set_last_error(ETIMEDOUT, "pinbell_accept", cause.c_str());
    });
}
