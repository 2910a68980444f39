#include "api/auth_channel.hpp"

#include <sodium.h>

#include <utility>

#include "os/random.hpp"

namespace pinbell::api {
namespace {

// AuthHello::protocol is "pinbell" in its low 7 bytes, and the version in its high byte.
constexpr uint64_t protocol_magic = 0x6c6c'6562'6e69'70;
constexpr uint64_t protocol_version = 1;
constexpr unsigned version_shift = 56;
constexpr uint64_t protocol = protocol_version << version_shift | protocol_magic;

static_assert(sizeof(Digest) == crypto_auth_hmacsha256_BYTES);
static_assert(sizeof(Digest) == crypto_auth_hmacsha256_KEYBYTES);
static_assert(sizeof(pinbell_qp_record) == 32 && sizeof(Message) == 328);

[[noreturn]] void throw_protocol_mismatch(uint64_t peer_protocol) {
    const uint64_t peer_version = peer_protocol >> version_shift;
    if (peer_protocol == (peer_version << version_shift | protocol_magic))
        os::check_protocol_version("peer", peer_version, protocol_version);
    os::throw_error(EPROTO, "the peer is not pinbell: its hello begins with {:#x}", peer_protocol);
}

}  // namespace

Digest derive_key(const char* secret) {
    const std::string_view text = check_not_null(secret, "secret");
    if (text.empty()) os::throw_error(EINVAL, "secret is empty; use 1 character or more");
    Digest key;
    crypto_hash_sha256(key.data(), reinterpret_cast<const uint8_t*>(text.data()), text.size());
    return key;
}

AuthChannel::AuthChannel(os::Descriptor socket, Role role, const Digest& key)
    : socket_(std::move(socket)), role_(role), key_(key) {
    AuthHello& local_hello = hellos_[std::to_underlying(role)];
    local_hello.protocol = protocol;
    os::fill_random_bytes(os::as_writable_message_bytes(local_hello.nonce));
    os::enable_keepalive(socket_);
    os::send_bytes(socket_, os::as_message_bytes(local_hello));
}

Digest AuthChannel::compute_hmac(const Message& message, Role sender) const {
    crypto_auth_hmacsha256_state state;
    const auto update = [&](const void* bytes, size_t length) {
        crypto_auth_hmacsha256_update(&state, static_cast<const uint8_t*>(bytes), length);
    };
    crypto_auth_hmacsha256_init(&state, key_.data(), key_.size());
    update(&sender, sizeof sender);
    update(hellos_.data(), sizeof hellos_);
    update(&message, offsetof(Message, hmac));
    Digest hmac;
    crypto_auth_hmacsha256_final(&state, hmac.data());
    return hmac;
}

// A reject has no HMAC: its receiver lacks the secret, and could use one for offline guessing.
void AuthChannel::send_message(Message message) const {
    if (message.kind != Message::Kind::reject) message.hmac = compute_hmac(message, role_);
    os::send_bytes(socket_, os::as_message_bytes(message));
}

template <class Value>
AuthChannel::ReceiveStatus AuthChannel::receive_struct(Value& value) {
    const os::FrameStatus status = reader_.read_message(
        value, [&](std::span<std::byte>& buffer) { return os::receive_bytes(socket_, buffer); });
    if (status == os::FrameStatus::closed) return ReceiveStatus::disconnected;
    return status == os::FrameStatus::complete ? ReceiveStatus::complete
                                               : ReceiveStatus::incomplete;
}

AuthChannel::ReceiveStatus AuthChannel::receive_message() {
    if (!has_peer_hello_) {
        AuthHello& peer_hello = hellos_[std::to_underlying(get_peer_role())];
        const ReceiveStatus status = receive_struct(peer_hello);
        const bool has_protocol =
            status == ReceiveStatus::complete || reader_.get_received_bytes() >= sizeof protocol;
        if (has_protocol && peer_hello.protocol != protocol) return ReceiveStatus::bad_magic;
        if (status != ReceiveStatus::complete) return status;
        has_peer_hello_ = true;
        if (role_ == Role::client) send_message({Message::Kind::authenticate});
    }
    if (const ReceiveStatus status = receive_struct(message_); status != ReceiveStatus::complete)
        return status;
    const bool is_authentic =
        crypto_verify_32(compute_hmac(message_, get_peer_role()).data(), message_.hmac.data()) == 0;
    return is_authentic ? ReceiveStatus::complete : ReceiveStatus::bad_hmac;
}

const Message& AuthChannel::wait_for_message(Message::Kind kind, os::Deadline deadline) {
    ReceiveStatus status = receive_message();
    for (const int watched = get_socket(); status == ReceiveStatus::incomplete;
         status = receive_message()) {
        if (deadline.has_passed())
            os::throw_error(ETIMEDOUT, "the peer did not reply before the timeout");
        os::wait_for_input({&watched, 1}, deadline);
    }
    if (status == ReceiveStatus::disconnected)
        os::throw_error(
            ECONNRESET,
            "the peer closed the connection during the handshake; see its error message");
    if (status == ReceiveStatus::bad_hmac)
        os::throw_error(EACCES, "the peer has a different secret");
    if (status == ReceiveStatus::bad_magic)
        throw_protocol_mismatch(hellos_[std::to_underlying(get_peer_role())].protocol);
    if (message_.kind != kind)
        os::throw_error(EPROTO, "the peer's message kind is {}; expected {}",
                        std::to_underlying(message_.kind), std::to_underlying(kind));
    if (message_.note_bytes > message_.note.size())
        os::throw_error(EPROTO, "the peer's note_bytes is {}; expected at most {}",
                        message_.note_bytes, message_.note.size());
    return message_;
}

}  // namespace pinbell::api
