// The TCP handshake. The fake peer has the secret, so its messages pass the HMAC check.
#include <sys/socket.h>

#include "api/device.hpp"
#include "api/handshake.hpp"
#include "fuzz/device.hpp"
#include "fuzz/messages.hpp"

namespace fuzz {
namespace {

using namespace pinbell;
using api::AuthChannel;
using api::Message;
using Kind = Message::Kind;
using Side = AuthChannel::Role;

/// Selects a message with a valid HMAC. Any other selector sends raw bytes.
constexpr char signed_message = 's';
constexpr size_t max_steps = 8;

struct Scenario {
    uint8_t is_client;
    uint8_t has_valid_hello;  // if 0, the input must supply the hello
    uint16_t note_capacity_bytes;
};

/// The message's QP record is XORed with `valid_record`, so that zeros give a valid one.
Message decode_message(std::string_view bytes, const pinbell_qp_record& valid_record) {
    auto message = InputReader(bytes).read_value<Message>();
    auto* record = reinterpret_cast<char*>(&message.record);
    for (const char byte : to_bytes(valid_record)) *record++ ^= byte;
    return message;
}

/// Sends every step, then shuts the socket down. Returns the note of the first signed QP record.
std::optional<std::string> send_input(InputReader reader, const os::Descriptor& socket,
                                      const AuthChannel* signer,
                                      const pinbell_qp_record& valid_record) {
    std::optional<std::string> note;
    for (size_t step = 0; step < max_steps && !reader.empty(); ++step) {
        const bool is_signed = reader.read_value<char>() == signed_message;
        const std::string_view bytes = reader.read_chunk();
        if (!is_signed || !signer) {
            os::send_bytes(socket, std::as_bytes(std::span(bytes)));
            continue;
        }
        const Message message = decode_message(bytes, valid_record);
        signer->send_message(message);
        if (!note && message.kind == Kind::qp_record)
            note = to_bytes(message.note).substr(0, message.note_bytes);
    }
    shutdown(socket.get(), SHUT_WR);
    return note;
}

bool run_handshake(api::QpHandshake& handshake, AuthChannel& channel, Side side) {
    const os::Deadline never = os::Deadline::never();
    if (side == Side::client) return handshake.run_client(channel, never);
    channel.wait_for_message(Kind::authenticate, never);
    return handshake.run_server(channel);
}

}  // namespace

void test_handshake(std::string_view input) {
    static const api::Digest key = api::derive_key("secret");
    static const CompletionQueue cq(*get_device(), PINBELL_MIN_DEPTH);
    static const QueuePair remote_qp(*get_device(), cq, cq);
    const QueuePair qp(*get_device(), cq, cq);
    InputReader reader(input);
    const auto scenario = reader.read_value<Scenario>();
    const Side side = scenario.is_client ? Side::client : Side::server;

    auto [local_socket, remote_socket] = create_socket_pair(SOCK_STREAM);
    AuthChannel local(std::move(local_socket), side, key);
    std::optional<AuthChannel> remote;
    if (scenario.has_valid_hello)
        remote
            .emplace(remote_socket.duplicate(), scenario.is_client ? Side::server : Side::client,
                     key)
            .receive_message();
    const auto note =
        send_input(reader, remote_socket, remote ? &*remote : nullptr, remote_qp.record());

    std::vector<char> buffer(1 + scenario.note_capacity_bytes % (2 * PINBELL_MAX_NOTE_BYTES));
    pinbell_meeting params{sizeof params, nullptr, 0, buffer.data(), buffer.size()};
    api::QpHandshake handshake(api::Device::find(get_device()->get()).find_qp(qp.get().second),
                               &params);
    bool is_connected = false;
    succeeds<os::Error>([&] { is_connected = run_handshake(handshake, local, side); });
    expect(is_connected == (qp.info().state == IBV_QPS_RTS),
           "the QP is in RTS exactly if the handshake succeeded");
    expect(!is_connected || (params.peer_note_bytes <= buffer.size() &&
                             note == std::string(buffer.data(), params.peer_note_bytes)),
           "a handshake returns the note of the signed QP record");
}

Inputs make_handshake_seeds() {
    const auto encode_step = [](const Message& message) {
        return signed_message + encode_chunk(to_bytes(message).substr(0, 48));
    };
    const std::string qp_record = encode_step({Kind::qp_record, 4, {}, {std::byte{'n'}}});
    return {to_bytes(Scenario{0, 1, 300}) + qp_record,
            to_bytes(Scenario{1, 1, 3}) + qp_record + encode_step({Kind::connected}),
            to_bytes(Scenario{1, 1, 0}) + encode_step({Kind::reject}),
            to_bytes(Scenario{0, 0, 9}) + 'r' + encode_chunk("pinbell\1" + std::string(360, 'x'))};
}

}  // namespace fuzz
