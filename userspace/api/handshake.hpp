// One side of the out-of-band handshake that exchanges QP records and connects the QP.
#pragma once

#include "api/auth_channel.hpp"
#include "api/queue_pair.hpp"

namespace pinbell::api {

/// Parses and resolves PORT, HOST:PORT or [HOST]:PORT. The default host is 127.0.0.1.
std::vector<os::IpAddress> parse_address(std::string_view text);

class QpHandshake {
public:
    /// Validates the arguments before any I/O. `meeting` may be null.
    QpHandshake(QueuePair& qp, pinbell_meeting* meeting);

    /// For an authenticated client. Returns false, with the QP unchanged, if the client aborts.
    bool run_server(AuthChannel& channel);
    /// Returns false, with the QP unchanged, if the server disconnects before sending its QP
    /// record. An overloaded server does that, and so does a tunnel to one that has not started
    /// yet.
    bool run_client(AuthChannel& channel, os::Deadline deadline);

private:
    Message make_qp_record_message() const;
    void check_peer_message(const Message& peer) const;
    void finish_handshake(const Message& peer, AuthChannel& channel);

    QueuePair& qp_;
    pinbell_meeting* const output_;
    const pinbell_meeting parameters_;
    const pinbell_qos qos_;
};

}  // namespace pinbell::api
