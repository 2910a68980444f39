// The address, device and secret of a tensor server or a launcher.
#pragma once

#include <pinbell/pinbell.hpp>

#include <string_view>

namespace pinbell::rendezvous {

/// pinbell://ADDRESS/DEVICE/SECRET
struct ServerUri {
    static ServerUri parse(std::string_view text);
    std::string to_string() const;

    /// $PINBELL_DEVICE if that is set and the server uses an adapter; otherwise `device`.
    std::string get_local_device() const;
    /// Makes one attempt to connect `qp`. Throws Unavailable, whose message starts with
    /// `error_prefix`.
    void dial(const QueuePair& qp, std::string_view error_prefix, pinbell_meeting meeting,
              int timeout_ms) const;

    std::string address;
    std::string device;
    std::string secret;
};

}  // namespace pinbell::rendezvous
