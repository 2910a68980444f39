#include "launch/member_server.hpp"

#include <array>
#include <bit>

#include "os/random.hpp"
#include "rendezvous/server_uri.hpp"

namespace pinbell::launch {
namespace {

constexpr int poll_batch_size = 256;

uint32_t compute_cq_depth(uint32_t member_count) {
    constexpr uint32_t spare_channel_count = 8;
    const uint32_t max_completions =
        (member_count + spare_channel_count) * rendezvous::MessageChannel::max_completion_count +
        PINBELL_MIN_DEPTH;
    return std::min<uint32_t>(std::bit_ceil(max_completions), PINBELL_MAX_DEPTH);
}

}  // namespace

MemberServer::MemberServer(const JobOptions& options, std::chrono::milliseconds heartbeat_interval,
                           GroupState& group_state)
    : launcher_hello_{rendezvous::protocol_version,
                      static_cast<uint64_t>(heartbeat_interval.count())},
      group_state_(group_state),
      device_(options.device.c_str()),
      cq_(device_, compute_cq_depth(options.member_count)),
      wakeup_qp_(device_, cq_, cq_, {.max_send_sge = 1, .max_recv_sge = 1}),
      secret_(os::generate_random_token()),
      acceptor_(options.listen_address, secret_),
      uri_(rendezvous::ServerUri{acceptor_.get_address(),
                                 options.device.empty() ? device_.info().name : options.device,
                                 secret_}
               .to_string()) {
    wakeup_qp_.connect(wakeup_qp_.record());
    acceptor_.start_thread([this, id = uint64_t{0}]() mutable { accept_member(++id); });
}

void MemberServer::wake() const {
    ibv_send_wr empty_write{.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
    static_cast<void>(
        wakeup_qp_.post(empty_write));  // if the queue is full, a wake-up is already pending
}

void MemberServer::accept_member(uint64_t id) {
    Connection connection{id, std::make_unique<rendezvous::MessageChannel>(
                                  device_, cq_, id, tensor::Group::max_note_bytes)};
    if (!acceptor_.accept_peer(connection.channel->get_qp(),
                               {sizeof(pinbell_meeting), &launcher_hello_, sizeof launcher_hello_,
                                &connection.hello, sizeof connection.hello}))
        return;
    const std::lock_guard guard(accepted_mutex_);
    accepted_.push_back(std::move(connection));
    wake();
}

void MemberServer::process_events(Clock::time_point deadline) {
    const auto remaining = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    poll_completions(static_cast<int>(std::max<int64_t>(remaining.count(), 0)));
}

void MemberServer::drain_completions() {
    while (poll_completions(0) == poll_batch_size) {
    }
    wake();  // replaces any wake-up that the loop consumed
}

int MemberServer::poll_completions(int timeout_ms) {
    std::array<ibv_wc, poll_batch_size> completions;
    const int count = cq_.wait(completions.size(), completions.data(), timeout_ms);
    for (const ibv_wc& completion : std::span(completions).first(count))
        handle_completion(completion);
    register_accepted_connections();
    return count;
}

void MemberServer::register_accepted_connections() {
    std::unique_lock guard(accepted_mutex_);
    std::vector<Connection> connections = std::exchange(accepted_, {});
    guard.unlock();
    if (connections.empty()) return;
    last_id_ = connections.back().id;
    for (Connection& connection : connections) {
        if (const uint64_t id = connection.id; group_state_.try_join(connection.hello))
            connections_.emplace(id, std::move(connection));
    }
    for (const ibv_wc& completion : std::exchange(deferred_completions_, {}))
        handle_completion(completion);
}

void MemberServer::handle_completion(const ibv_wc& completion) {
    const uint64_t id = rendezvous::MessageChannel::get_channel_id(completion);
    if (id > last_id_) return deferred_completions_.push_back(completion);
    const auto found = connections_.find(id);
    if (found == connections_.end()) return;
    const uint32_t rank = found->second.hello.rank;
    rendezvous::MessageChannel& channel = *found->second.channel;
    if (const auto message = channel.handle_completion(completion))
        return group_state_.handle_message(rank, *message);
    if (!channel.is_disconnected()) return;
    group_state_.handle_disconnect(rank);
    connections_.erase(id);
}

void MemberServer::broadcast(const rendezvous::MessageHeader& header, std::string_view body) {
    const auto send_buffer = std::make_shared<const rendezvous::SendBuffer>(device_, header, body);
    for (const auto& [id, connection] : connections_) connection.channel->send(send_buffer);
}

void MemberServer::disconnect_rank(uint32_t rank) {
    std::erase_if(connections_, [=](const auto& entry) { return entry.second.hello.rank == rank; });
}

}  // namespace pinbell::launch
