#include "tensor/slices/client_table.hpp"

#include <cstring>

namespace pinbell::tensor {
namespace {

constexpr uint32_t cq_depth = 4096;

}  // namespace

ClientTable::ClientEntry::ClientEntry(const Device& device, const CompletionQueue& cq,
                                      uint64_t client_id)
    : id(client_id),
      lease(device, memory.get(), sizeof(uint64_t),
            IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
      qp(device, cq, cq, {.max_send_sge = 1, .max_recv_sge = 1}) {
    // Clients post no SEND, so this WR completes only when a disconnection flushes it.
    ibv_recv_wr disconnect_wr{.wr_id = id};
    static_cast<void>(qp.post(disconnect_wr));
}

ClientTable::ClientTable(const Device& device, const std::string& address,
                         const std::string& secret)
    : device_(device),
      header_region_(device, header_.get(), sizeof(VersionHeader), IBV_ACCESS_REMOTE_READ),
      cq_(device, cq_depth),
      acceptor_(address, secret) {
    publish_header({});
    acceptor_.start_thread([this, id = uint64_t{0}]() mutable { accept_client(++id); });
}

void ClientTable::publish_header(VersionHeader header) {
    header.checksum = header.compute_checksum();
    // Publishes the buffers; pairs with a client's read of the header, which precedes its data
    // reads.
    std::atomic_thread_fence(std::memory_order_release);
    std::memcpy(header_.get(), &header, sizeof header);
    // Orders the header store before the loads in get_leases(); pairs with the write-then-read
    // order in Connection::acquire_lease().
    std::atomic_thread_fence(std::memory_order_seq_cst);
}

std::vector<uint64_t> ClientTable::get_leases() {
    const std::lock_guard guard(mutex_);
    remove_disconnected_clients();
    std::vector<uint64_t> leases;
    for (const ClientEntry& client : clients_) {
        const uint64_t lease = std::atomic_ref(*static_cast<uint64_t*>(client.memory.get())).load();
        if (lease != no_lease) leases.push_back(lease);
    }
    return leases;
}

void ClientTable::remove_disconnected_clients() {
    for (ibv_wc flushed; cq_.wait(1, &flushed, 0) != 0;)
        clients_.remove_if([&](const ClientEntry& client) {
            return client.id == flushed.wr_id && client.id != accepting_id_;
        });
}

void ClientTable::accept_client(uint64_t id) {
    std::unique_lock guard(mutex_);
    remove_disconnected_clients();
    if (clients_.size() == cq_depth) throw std::length_error("too many clients");
    // Inserted before the handshake, since a client may acquire a lease before accept_peer()
    // returns.
    const auto client = clients_.emplace(clients_.end(), device_, cq_, id);
    accepting_id_ = id;
    const ServerHello hello{protocol_version, header_region_.record(), client->lease.record()};
    guard.unlock();
    const bool is_accepted =
        acceptor_.accept_peer(client->qp, {sizeof(pinbell_meeting), &hello, sizeof hello});
    guard.lock();
    accepting_id_ = 0;
    if (!is_accepted || client->qp.info().state != IBV_QPS_RTS) clients_.erase(client);
}

}  // namespace pinbell::tensor
