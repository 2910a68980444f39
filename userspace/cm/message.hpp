// The messages between two ids. A disconnect has no message: the socket closes.
#pragma once

#include <array>
#include <span>

#include "os/ip_address.hpp"
#include "os/socket.hpp"

namespace pinbell::cm {

// Field widths in InfiniBand's CM messages.
constexpr uint8_t max_retry_count = 7;
constexpr uint32_t psn_mask = 0xffffff;
constexpr uint32_t qp_number_mask = 0xffffff;

struct Message {
    enum class Kind : uint8_t { invalid, request, reply, ready, reject };

    Kind kind = Kind::invalid;
    uint8_t reason = 0;  // of a rejection
    // As in rdma_conn_param, from the sender's side.
    uint8_t responder_resources = 0;
    uint8_t initiator_depth = 0;
    uint8_t flow_control = 0;
    uint8_t retry_count = 0;
    uint8_t rnr_retry_count = 0;
    uint8_t srq = 0;
    uint32_t qp_type = 0;
    uint32_t qp_number = 0;
    uint32_t psn = 0;
    uint32_t ece_vendor = 0;
    uint32_t ece_options = 0;
    os::IpAddress source;  // of a request
    os::IpAddress destination;
    std::array<uint8_t, 196> private_bytes{};
    uint32_t version = 0;  // last, so that a short packet lacks it

    /// Throws EINVAL if `length` exceeds the capacity of InfiniBand's message of this kind.
    void set_private_data(bool is_datagram, const void* bytes, size_t length);
    /// Padded with zeroes to that length, as InfiniBand delivers it.
    std::span<const uint8_t> get_private_data(bool is_datagram) const;
};

static_assert(sizeof(Message) == 284);

/// Ignores a closed peer, which receive_message() reports.
void send_message(const os::Descriptor& socket, Message message);

/// Returns no value if no message is pending. Clamps the fields to their limits. A disconnect, a
/// version mismatch or an unknown kind yields Kind::invalid.
std::optional<Message> receive_message(const os::Descriptor& socket);

}  // namespace pinbell::cm
