// HMAC-authenticated TCP messages for the out-of-band QP exchange. The secret is never transmitted:
// each message carries an HMAC, keyed with it, that also covers both sides' nonces.
//
//     both    AuthHello
//     client  authenticate
//     server  qp_record, or reject
//     client  qp_record, after connecting its QP
//     server  connected
#pragma once

#include <array>

#include "api/c_boundary.hpp"
#include "os/protocol.hpp"
#include "os/tcp.hpp"

namespace pinbell::api {

using Digest = std::array<uint8_t, 32>;

/// Returns the SHA-256 of `secret`. Throws if it is null or empty.
Digest derive_key(const char* secret);

struct Message {
    enum class Kind : uint32_t { authenticate, qp_record, connected, reject };

    Kind kind;
    uint32_t note_bytes = 0;
    pinbell_qp_record record{};
    std::array<std::byte, PINBELL_MAX_NOTE_BYTES> note{};
    Digest hmac{};
};

class AuthChannel {
public:
    enum class Role : uint8_t { server, client };
    enum class ReceiveStatus { incomplete, complete, bad_magic, bad_hmac, disconnected };

    /// Sends the AuthHello.
    AuthChannel(os::Descriptor socket, Role role, const Digest& key);

    void send_message(Message message) const;
    /// Does not block. A client sends `authenticate` as soon as it has received the server's
    /// AuthHello.
    ReceiveStatus receive_message();
    /// Blocks until a message of `kind` arrives. Throws on timeout, disconnect or any other
    /// message.
    const Message& wait_for_message(Message::Kind kind, os::Deadline deadline);
    const Message& get_message() const { return message_; }

    int get_socket() const { return socket_.get(); }
    os::Descriptor release_socket() { return std::move(socket_); }

private:
    struct AuthHello {
        uint64_t protocol;
        Digest nonce;
    };

    template <class Value>
    ReceiveStatus receive_struct(Value& value);
    Digest compute_hmac(const Message& message, Role sender) const;
    Role get_peer_role() const { return role_ == Role::server ? Role::client : Role::server; }

    os::Descriptor socket_;
    Role role_;
    Digest key_;
    std::array<AuthHello, 2> hellos_{};  // indexed by Role
    bool has_peer_hello_ = false;
    os::FrameReader reader_;
    Message message_{};
};

}  // namespace pinbell::api
