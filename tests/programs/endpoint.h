// One of two processes that send, write and read through a connected queue pair.
#pragma once

#include <infiniband/verbs.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "require.h"

enum { buffer_bytes = 100000 };
enum buffer_index { source, receive_target, write_target, read_target, buffer_count };

struct buffer_record {
    uint64_t address;
    uint32_t rkey;
    uint32_t qp_number;
};

struct endpoint {
    int socket;
    struct ibv_context* context;
    struct ibv_pd* pd;
    struct ibv_cq* cq;
    struct ibv_qp* qp;
    char* memory[buffer_count];
    struct ibv_mr* mr[buffer_count];
    struct buffer_record peer[buffer_count];
};

static inline void exchange_bytes(const struct endpoint* endpoint, const void* local, void* remote,
                                  ssize_t length) {
    REQUIRE(write(endpoint->socket, local, length) == length);
    REQUIRE(recv(endpoint->socket, remote, length, MSG_WAITALL) == length);
}

static inline void wait_at_barrier(const struct endpoint* endpoint) {
    char token = 0;
    exchange_bytes(endpoint, &token, &token, 1);
}

static inline void open_endpoint(struct endpoint* endpoint) {
    struct ibv_device** devices = ibv_get_device_list(NULL);
    REQUIRE(devices && devices[0]);
    endpoint->context = ibv_open_device(devices[0]);
    REQUIRE(endpoint->context);
    ibv_free_device_list(devices);
    endpoint->pd = ibv_alloc_pd(endpoint->context);
    endpoint->cq = ibv_create_cq(endpoint->context, 8, NULL, NULL, 0);
    REQUIRE(endpoint->pd && endpoint->cq);
    struct ibv_qp_init_attr init_attr = {.send_cq = endpoint->cq,
                                         .recv_cq = endpoint->cq,
                                         .cap = {4, 4, 1, 1, 0},
                                         .qp_type = IBV_QPT_RC,
                                         .sq_sig_all = 1};
    endpoint->qp = ibv_create_qp(endpoint->pd, &init_attr);
    REQUIRE(endpoint->qp);
}

static inline void register_buffers(struct endpoint* endpoint) {
    const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    for (int index = 0; index < buffer_count; index++) {
        endpoint->memory[index] = calloc(1, buffer_bytes);
        endpoint->mr[index] =
            ibv_reg_mr(endpoint->pd, endpoint->memory[index], buffer_bytes, access);
        REQUIRE(endpoint->mr[index]);
        const struct buffer_record local = {(uintptr_t)endpoint->memory[index],
                                            endpoint->mr[index]->rkey, endpoint->qp->qp_num};
        exchange_bytes(endpoint, &local, &endpoint->peer[index], sizeof local);
    }
}

static inline void connect_endpoint(const struct endpoint* endpoint) {
    struct ibv_port_attr port;
    REQUIRE(ibv_query_port(endpoint->context, 1, &port) == 0);
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                               .path_mtu = port.active_mtu,
                               .dest_qp_num = endpoint->peer[source].qp_number,
                               .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
                               .ah_attr = {.dlid = port.lid, .port_num = 1},
                               .max_rd_atomic = 1,
                               .max_dest_rd_atomic = 1,
                               .port_num = 1,
                               .timeout = 20,
                               .retry_cnt = 7,
                               .rnr_retry = 7};
    const int masks[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                         IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                             IBV_QP_MAX_QP_RD_ATOMIC};
    for (int step = 0; step < 3; step++, attr.qp_state++) {
        REQUIRE(ibv_modify_qp(endpoint->qp, &attr, masks[step] | IBV_QP_STATE) == 0);
    }
}

static inline struct ibv_sge make_sge(const struct endpoint* endpoint, enum buffer_index index) {
    return (struct ibv_sge){(uintptr_t)endpoint->memory[index], buffer_bytes,
                            endpoint->mr[index]->lkey};
}

static inline void post_send(const struct endpoint* endpoint, enum ibv_wr_opcode opcode,
                             enum buffer_index local, enum buffer_index remote) {
    struct ibv_sge sge = make_sge(endpoint, local);
    struct ibv_send_wr* bad_wr = NULL;
    struct ibv_send_wr request = {
        .sg_list = &sge,
        .num_sge = 1,
        .opcode = opcode,
        .wr.rdma = {endpoint->peer[remote].address, endpoint->peer[remote].rkey}};
    REQUIRE(ibv_post_send(endpoint->qp, &request, &bad_wr) == 0);
}

static inline void run_transfer_round(const struct endpoint* endpoint, char local_byte,
                                      char peer_byte) {
    memset(endpoint->memory[source], local_byte, buffer_bytes);
    struct ibv_sge sge = make_sge(endpoint, receive_target);
    struct ibv_recv_wr* bad_wr = NULL;
    struct ibv_recv_wr request = {.sg_list = &sge, .num_sge = 1};
    REQUIRE(ibv_post_recv(endpoint->qp, &request, &bad_wr) == 0);
    wait_at_barrier(endpoint);
    post_send(endpoint, IBV_WR_RDMA_WRITE, source, write_target);
    post_send(endpoint, IBV_WR_RDMA_READ, read_target, source);
    post_send(endpoint, IBV_WR_SEND, source, receive_target);
    for (int remaining = 4; remaining > 0; sched_yield()) {
        struct ibv_wc completion = {0};
        const int count = ibv_poll_cq(endpoint->cq, 1, &completion);
        REQUIRE(count >= 0 && completion.status == IBV_WC_SUCCESS);
        remaining -= count;
    }
    for (int index = receive_target; index < buffer_count; index++) {
        for (int i = 0; i < buffer_bytes; i++) REQUIRE(endpoint->memory[index][i] == peer_byte);
    }
    wait_at_barrier(endpoint);
}

static inline void close_endpoint(const struct endpoint* endpoint) {
    REQUIRE(ibv_destroy_qp(endpoint->qp) == 0);
    for (int index = 0; index < buffer_count; index++) {
        REQUIRE(ibv_dereg_mr(endpoint->mr[index]) == 0);
        free(endpoint->memory[index]);
    }
    REQUIRE(ibv_destroy_cq(endpoint->cq) == 0 && ibv_dealloc_pd(endpoint->pd) == 0);
    REQUIRE(ibv_close_device(endpoint->context) == 0);
}
