// A ping-pong of 8-byte SENDs between two processes.
#pragma once

#include <sys/epoll.h>

#include <cstdlib>

#include "bench/samples.h"

namespace bench {

constexpr int preposted_receive_count = 32;

enum class WaitMode { direct, extended_poll, in_epoll };

inline int create_epoll(int watched_fd) {
    const int epoll_fd = CHECK_OK(epoll_create1(0));
    epoll_event event{.events = EPOLLIN};
    CHECK_OK(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, watched_fd, &event));
    return epoll_fd;
}

inline void wait_in_epoll(int epoll_fd) {
    epoll_event event;
    epoll_wait(epoll_fd, &event, 1, -1);
}

/// One end of a ping-pong. It calls verbs directly, since the fixture's checks would be timed too.
struct PingPongEnd {
    PingPongEnd(Endpoint& endpoint, const EndpointConfig& config, WaitMode wait_mode) {
        ibv_cq_init_attr_ex cq_attr{
            .cqe = 256, .channel = config.has_channel ? endpoint.create_channel() : nullptr};
        receive_cq = ibv_create_cq_ex(endpoint.context, &cq_attr);
        CHECK(receive_cq != nullptr);
        const Cq receives{endpoint.adopt<ibv_destroy_cq>(ibv_cq_ex_to_cq(receive_cq))};
        const Srq shared = config.srq_depth != 0 ? endpoint.create_srq(config.srq_depth, 1) : Srq{};
        qp = endpoint.create_qp(endpoint.create_cq(256), receives, config, shared);
        uses_extended_poll = wait_mode == WaitMode::extended_poll;
        if (wait_mode == WaitMode::in_epoll) epoll_fd = create_epoll(cq_attr.channel->fd);
        send_sge = endpoint.memory.get_word().to_sge();
        receive_sge = endpoint.memory.get_slot(1, kib).to_sge();
    }

    void connect(Endpoint& endpoint, const QpAddress& peer) {
        qp.connect(peer);
        destination = endpoint.create_destination(peer);
        if (qp.config.uses_builders) qp_ex = ibv_qp_to_qp_ex(qp.raw);
        for (int i = 0; i < preposted_receive_count; ++i) post_receive();
    }

    void post_receive() {
        ibv_recv_wr request{.sg_list = &receive_sge, .num_sge = 1};
        ibv_recv_wr* bad = nullptr;
        if (qp.raw->srq ? ibv_post_srq_recv(qp.raw->srq, &request, &bad)
                        : ibv_post_recv(qp.raw, &request, &bad))
            std::abort();
    }

    int post_send() {
        if (qp_ex) {
            ibv_wr_start(qp_ex);
            qp_ex->wr_flags = IBV_SEND_SIGNALED;
            ibv_wr_send(qp_ex);
            ibv_wr_set_sge(qp_ex, send_sge.lkey, send_sge.addr, send_sge.length);
            return ibv_wr_complete(qp_ex);
        }
        ibv_send_wr request{
            .sg_list = &send_sge,
            .num_sge = 1,
            .opcode = IBV_WR_SEND,
            .send_flags = IBV_SEND_SIGNALED,
            .wr = {.ud = {destination.ah, destination.qp_number, destination.qkey}}};
        ibv_send_wr* bad = nullptr;
        return ibv_post_send(qp.raw, &request, &bad);
    }

    void send() {
        ibv_wc completion;
        if (post_send() != 0) std::abort();
        while (ibv_poll_cq(qp.raw->send_cq, 1, &completion) == 0) continue;
        if (completion.status != IBV_WC_SUCCESS) std::abort();
    }

    /// The standard sequence: arm the CQ, poll again, then block.
    void wait_for_completion(ibv_wc& completion) const {
        for (ibv_cq* queue = qp.raw->recv_cq; ibv_poll_cq(queue, 1, &completion) == 0;) {
            ibv_req_notify_cq(queue, 0);
            if (ibv_poll_cq(queue, 1, &completion) != 0) return;
            if (epoll_fd >= 0) wait_in_epoll(epoll_fd);
            if (void* unused = nullptr; ibv_get_cq_event(queue->channel, &queue, &unused) != 0)
                std::abort();
            ibv_ack_cq_events(queue, 1);
        }
    }

    void receive() {
        ibv_wc completion;
        if (qp.config.has_channel) {
            wait_for_completion(completion);
        } else if (ibv_poll_cq_attr none{}; uses_extended_poll) {
            while (ibv_start_poll(receive_cq, &none) == ENOENT) continue;
            completion.status = receive_cq->status;
            ibv_end_poll(receive_cq);
        } else {
            while (ibv_poll_cq(qp.raw->recv_cq, 1, &completion) == 0) continue;
        }
        if (completion.status != IBV_WC_SUCCESS) std::abort();
        post_receive();
    }

    Qp qp;
    Destination destination;
    ibv_cq_ex* receive_cq = nullptr;
    ibv_qp_ex* qp_ex = nullptr;
    bool uses_extended_poll = false;
    int epoll_fd = -1;
    ibv_sge send_sge{};
    ibv_sge receive_sge{};
};

struct PingPong {
    PingPong(EndpointPair& endpoints, EndpointConfig config, WaitMode wait_mode = WaitMode::direct)
        : remote_process(endpoints.remote), local_end(endpoints.local, config, wait_mode) {
        remote_end = remote_process.run_task(
            [=](Endpoint& endpoint) { return new PingPongEnd(endpoint, config, wait_mode); });
        local_end.connect(
            endpoints.local,
            remote_process.run_task(
                [remote_end = remote_end, peer_address = local_end.qp.address](Endpoint& endpoint) {
                    remote_end->connect(endpoint, peer_address);
                    return remote_end->qp.address;
                }));
    }

    double measure_one_way_ns(int round_trips = 5000) {
        remote_process.start_task([end = remote_end, round_trips](Endpoint&) {
            for (int i = 0; i < round_trips; ++i) {
                end->receive();
                end->send();
            }
        });
        const auto start = Clock::now();
        for (int i = 0; i < round_trips; ++i) {
            local_end.send();
            local_end.receive();
        }
        const double elapsed_ns = get_elapsed_ns(start);
        remote_process.finish_task();
        return elapsed_ns / round_trips / 2;
    }

    RemoteEndpoint& remote_process;
    PingPongEnd local_end;
    PingPongEnd* remote_end = nullptr;  // an address in the remote process
};

/// Pins the local process to CPU 0 and the remote one to CPU 1.
struct PinnedPair {
    EndpointPair endpoints = (pin_to_cpu(1), EndpointPair());
    PinnedPair() { pin_to_cpu(0); }
};

}  // namespace bench
