#include "api/handshake.hpp"

#include "api/parse_number.hpp"
#include "os/host_address.hpp"

namespace pinbell::api {
namespace {

using Kind = Message::Kind;

/// Applies to each step after authentication, regardless of the caller's remaining timeout.
constexpr os::Duration step_timeout = std::chrono::seconds(10);
constexpr os::Duration connect_timeout = std::chrono::seconds(3);
constexpr os::Duration max_retry_delay = std::chrono::milliseconds(50);

/// Retries until the deadline, so that either side may start first.
void connect_with_retries(std::string_view address, const Digest& key, QpHandshake& handshake,
                          os::Deadline deadline, bool requires_listener) {
    const std::vector<os::IpAddress> candidates = parse_address(address);
    if (candidates.front().get_port() == 0)
        os::throw_error(EINVAL, "the port in address is 0; use 1 to 65535");
    const char* failure_reason = "no listener";
    for (os::Duration retry_delay = std::chrono::microseconds(500);;
         retry_delay = std::min(2 * retry_delay, max_retry_delay)) {
        bool has_connected = false;
        for (const os::IpAddress& candidate : candidates) {
            os::Descriptor socket = os::connect_tcp(candidate, deadline.limit_to(connect_timeout));
            if (!socket) continue;
            has_connected = true;
            AuthChannel channel(std::move(socket), AuthChannel::Role::client, key);
            if (handshake.run_client(channel, deadline)) return;
            failure_reason = "connections close without a reply";
        }
        if (requires_listener && !has_connected)
            os::throw_error(ECONNREFUSED, "no listener at {}", os::quote(address));
        if (deadline.has_passed())
            os::throw_error(ETIMEDOUT, "{} at {}", failure_reason, os::quote(address));
        os::sleep_for(retry_delay);
    }
}

}  // namespace

std::vector<os::IpAddress> parse_address(std::string_view text) {
    text = os::trim(text);
    const auto parts = os::split_host_and_port(text);
    if (!parts) {
        os::throw_error(EINVAL, "address is {}; use PORT, HOST:PORT or [HOST]:PORT",
                        os::quote(text));
    }
    const uint32_t port = parse_number("the port in address", parts->port, UINT16_MAX);
    return os::resolve_host(parts->host.empty() ? "127.0.0.1" : std::string(parts->host), port);
}

QpHandshake::QpHandshake(QueuePair& qp, pinbell_meeting* meeting)
    : qp_(qp),
      output_(meeting),
      parameters_(meeting ? check_struct_size(meeting, "meeting") : pinbell_meeting{}),
      qos_(select_qos(parameters_.qos)) {
    check_range("flags", parameters_.flags, PINBELL_DIAL_ONCE);
    check_range("note_bytes", parameters_.note_bytes, PINBELL_MAX_NOTE_BYTES);
    if (parameters_.note_bytes != 0) check_not_null(parameters_.note, "note");
    if (parameters_.peer_note_bytes != 0) check_not_null(parameters_.peer_note, "peer_note");
    qp.check_not_connected();
}

Message QpHandshake::make_qp_record_message() const {
    Message message{Kind::qp_record, static_cast<uint32_t>(parameters_.note_bytes),
                    qp_.get_record()};
    std::copy_n(static_cast<const std::byte*>(parameters_.note), parameters_.note_bytes,
                message.note.begin());
    return message;
}

void QpHandshake::check_peer_message(const Message& peer) const {
    qp_.check_peer(peer.record);
    if (parameters_.peer_note && peer.note_bytes > parameters_.peer_note_bytes) {
        os::throw_error(EINVAL, "peer_note_bytes is {}; the peer's note needs {}",
                        parameters_.peer_note_bytes, peer.note_bytes);
    }
}

bool QpHandshake::run_server(AuthChannel& channel) {
    channel.send_message(make_qp_record_message());
    Message peer{};
    const auto receive_qp_record = [&] {
        peer = channel.wait_for_message(Kind::qp_record, os::Deadline(step_timeout));
    };
    if (os::catch_to_errno("handshake with a client", receive_qp_record) != 0) return false;
    check_peer_message(peer);
    qp_.connect(peer.record, qos_);
    qp_.run_or_set_error_state([&] {
        channel.send_message({Kind::connected});
        finish_handshake(peer, channel);
    });
    return true;
}

bool QpHandshake::run_client(AuthChannel& channel, os::Deadline deadline) {
    Message peer{};
    try {
        peer = channel.wait_for_message(Kind::qp_record, deadline);
    } catch (const os::Error& error) {
        if (error.get_errno() == ECONNRESET) return false;
        throw;
    }
    check_peer_message(peer);
    qp_.connect(peer.record, qos_);
    qp_.run_or_set_error_state([&] {
        channel.send_message(make_qp_record_message());
        channel.wait_for_message(Kind::connected, os::Deadline(step_timeout));
        finish_handshake(peer, channel);
    });
    return true;
}

void QpHandshake::finish_handshake(const Message& peer, AuthChannel& channel) {
    if (parameters_.peer_note)
        std::memcpy(parameters_.peer_note, peer.note.data(), peer.note_bytes);
    if (output_) output_->peer_note_bytes = parameters_.peer_note ? peer.note_bytes : 0;
    qp_.watch_keepalive_socket(channel.release_socket());
}

}  // namespace pinbell::api

using namespace pinbell::api;

int pinbell_dial(const char* address, const char* secret, pinbell_device* device,
                 uint32_t qp_number, pinbell_meeting* meeting, int timeout_ms) {
    return call_control_path(__func__, [&] {
        const Digest key = derive_key(secret);
        QpHandshake handshake(Device::find(device).find_qp(qp_number), meeting);
        const auto deadline = make_deadline(timeout_ms);
        connect_with_retries(check_not_null(address, "address"), key, handshake, deadline,
                             meeting && meeting->flags != 0);
    });
}
