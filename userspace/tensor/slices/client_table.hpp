// A server's connected clients and their leases. A thread accepts new clients.
#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "rendezvous/acceptor.hpp"
#include "tensor/slices/protocol.hpp"

namespace pinbell::tensor {

class ClientTable {
public:
    ClientTable(const Device& device, const std::string& address, const std::string& secret);

    std::string get_address() const { return acceptor_.get_address(); }
    void publish_header(VersionHeader header);
    /// Returns the leases of the connected clients, read after every earlier publish_header().
    std::vector<uint64_t> get_leases();

private:
    struct ClientEntry {
        ClientEntry(const Device& device, const CompletionQueue& cq, uint64_t client_id);

        uint64_t id;
        Memory memory{sizeof(uint64_t)};
        Region lease;
        QueuePair qp;
    };

    void accept_client(uint64_t id);
    void remove_disconnected_clients();

    const Device& device_;

    const Memory header_{sizeof(VersionHeader)};
    const Region header_region_;
    const CompletionQueue cq_;
    std::mutex mutex_;  // guards clients_ and accepting_id_
    std::list<ClientEntry> clients_;
    uint64_t accepting_id_ = 0;      // the entry that the accept thread is using
    rendezvous::Acceptor acceptor_;  // last, so that its thread is joined first
};

}  // namespace pinbell::tensor
