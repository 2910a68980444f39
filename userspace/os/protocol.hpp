// Framing and the version check of the control protocols: link's, the connection manager's, the
// API's handshake, and the tensor library's. A message is a fixed-size struct in host byte order,
// optionally followed by a payload. These functions do no I/O, so they serve every transport.
#pragma once

#include <cerrno>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <format>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "os/error.hpp"

namespace pinbell::os {

/// Plain data without padding, which would send uninitialised bytes to the peer.
template <class Message>
concept WireFormat = std::has_unique_object_representations_v<Message>;

/// For a transport that preserves message boundaries.
template <WireFormat Message>
std::span<const std::byte> as_message_bytes(const Message& message) {
    return std::as_bytes(std::span(&message, 1));
}

template <WireFormat Message>
std::span<std::byte> as_writable_message_bytes(Message& message) {
    return std::as_writable_bytes(std::span(&message, 1));
}

/// Returns the bytes of `header`, followed by `payload`.
template <WireFormat Header>
std::string encode_frame(const Header& header, std::string_view payload = {}) {
    return std::string(reinterpret_cast<const char*>(&header), sizeof header).append(payload);
}

/// Removes a header from the front of `frame`, which leaves the payload. Returns no value if
/// `frame` is too short.
template <WireFormat Header>
std::optional<Header> decode_header(std::string_view& frame) {
    if (frame.size() < sizeof(Header)) return std::nullopt;
    Header header{};
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the length is passed too
    std::memcpy(&header, frame.data(), sizeof header);
    frame.remove_prefix(sizeof header);
    return header;
}

enum class FrameStatus { complete, incomplete, closed };

/// Reassembles fixed-size messages from a non-blocking byte stream.
class FrameReader {
public:
    /// Continues to fill `message`, which must be the same object until it is complete.
    /// `receive(buffer)` advances the span `buffer` past the bytes that it stores, and returns
    /// false at the end of the stream.
    template <WireFormat Message, std::predicate<std::span<std::byte>&> Receive>
    FrameStatus read_message(Message& message, Receive receive) {
        auto buffer = as_writable_message_bytes(message).subspan(received_bytes_);
        if (!receive(buffer)) return FrameStatus::closed;
        received_bytes_ = buffer.empty() ? 0 : sizeof message - buffer.size();
        return buffer.empty() ? FrameStatus::complete : FrameStatus::incomplete;
    }

    /// Returns how much of an incomplete message has arrived.
    size_t get_received_bytes() const { return received_bytes_; }

private:
    size_t received_bytes_ = 0;
};

/// Returns, for example, "server protocol version is 3; expected 4".
inline std::string format_version_mismatch(std::string_view peer_name, uint64_t peer_version,
                                           uint64_t expected_version) {
    return std::format("{} protocol version is {}; expected {}", peer_name, peer_version,
                       expected_version);
}

/// Peers interoperate only if their versions are equal. On a mismatch, throws an Error with EPROTO,
/// or another `Exception` that is constructed from the message.
template <class Exception = Error>
void check_protocol_version(std::string_view peer_name, uint64_t peer_version,
                            uint64_t expected_version) {
    if (peer_version == expected_version) return;
    const std::string message = format_version_mismatch(peer_name, peer_version, expected_version);
    if constexpr (std::same_as<Exception, Error>) {
        throw Error(EPROTO, message);
    } else {
        throw Exception(message);
    }
}

}  // namespace pinbell::os
