// Receives connection requests on a socket in PINBELL_DIR, and creates an id for each.
#pragma once

#include <list>

#include "cm/channel.hpp"
#include "cm/message.hpp"
#include "cm/ports.hpp"

namespace pinbell::cm {

class Listener {
public:
    Listener(Id& id, const Binding& binding);

private:
    /// An accepted socket whose request has not arrived yet.
    struct PendingConnection {
        os::Descriptor socket;
        std::optional<Watch> watch;
    };

    void accept_connection(const os::Descriptor& listener);
    void receive_request(std::list<PendingConnection>::iterator pending);
    void handle_request(os::Descriptor socket, const Message& request);

    Id& id_;
    Binding binding_;
    os::SocketDirectory::NamedSocket named_socket_;
    std::list<Watch> watches_;
    std::list<PendingConnection> pending_connections_;
};

}  // namespace pinbell::cm
