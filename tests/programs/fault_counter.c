// Posts argv[1] RDMA WRITEs between two local QPs, and reconnects after each failure. Prints each
// error completion and asynchronous event, prefixed by the number of the last posted request.
#include <fcntl.h>
#include <infiniband/verbs.h>

#include "require.h"

static void connect_qp(struct ibv_qp* qp, uint32_t peer_number, uint16_t lid) {
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RESET,
                               .path_mtu = IBV_MTU_4096,
                               .dest_qp_num = peer_number,
                               .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                               .ah_attr = {.dlid = lid, .port_num = 1},
                               .port_num = 1};
    const int masks[] = {0, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                         IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                             IBV_QP_MAX_QP_RD_ATOMIC};
    for (int step = 0; step < 4; step++, attr.qp_state++) {
        REQUIRE(ibv_modify_qp(qp, &attr, masks[step] | IBV_QP_STATE) == 0);
    }
}

static void print_events(struct ibv_context* context, long number) {
    struct ibv_async_event event;
    while (ibv_get_async_event(context, &event) == 0) {
        struct ibv_port_attr port;
        REQUIRE(ibv_query_port(context, 1, &port) == 0);
        printf("%ld: event %s, %s\n", number, ibv_event_type_str(event.event_type),
               ibv_port_state_str(port.state));
        ibv_ack_async_event(&event);
    }
}

// Writes words[0] to words[1].
static enum ibv_wc_status write_word(struct ibv_qp* qp, const struct ibv_mr* words) {
    struct ibv_sge source = {(uintptr_t)words->addr, sizeof(long), words->lkey};
    struct ibv_send_wr request = {.sg_list = &source,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_RDMA_WRITE,
                                  .send_flags = IBV_SEND_SIGNALED,
                                  .wr.rdma = {source.addr + sizeof(long), words->rkey}};
    struct ibv_send_wr* bad_wr = NULL;
    struct ibv_wc completion;
    REQUIRE(ibv_post_send(qp, &request, &bad_wr) == 0);
    while (ibv_poll_cq(qp->send_cq, 1, &completion) == 0) continue;
    return completion.status;
}

int main(int argc, char** argv) {
    REQUIRE(argc == 2);
    static long words[2];
    struct ibv_context* context = ibv_open_device(ibv_get_device_list(NULL)[0]);
    REQUIRE(context && fcntl(context->async_fd, F_SETFL, O_NONBLOCK) == 0);
    struct ibv_pd* pd = ibv_alloc_pd(context);
    struct ibv_cq* cq = ibv_create_cq(context, 4, NULL, NULL, 0);
    struct ibv_mr* region =
        ibv_reg_mr(pd, words, sizeof words, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    struct ibv_qp_init_attr init_attr = {
        .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    struct ibv_qp* writer = ibv_create_qp(pd, &init_attr);
    struct ibv_qp* target = ibv_create_qp(pd, &init_attr);
    struct ibv_port_attr port;
    REQUIRE(region && writer && target && ibv_query_port(context, 1, &port) == 0);
    connect_qp(writer, target->qp_num, port.lid);
    connect_qp(target, writer->qp_num, port.lid);

    print_events(context, 0);
    for (long number = 1; number <= strtol(argv[1], NULL, 10); number++) {
        words[0] = number;
        const enum ibv_wc_status status = write_word(writer, region);
        REQUIRE((words[1] == number) == (status == IBV_WC_SUCCESS));
        print_events(context, number);
        if (status == IBV_WC_SUCCESS) continue;
        printf("%ld: %s\n", number, ibv_wc_status_str(status));
        struct ibv_qp_attr attr;
        REQUIRE(ibv_query_qp(writer, &attr, IBV_QP_STATE, &init_attr) == 0);
        REQUIRE(attr.qp_state == IBV_QPS_ERR);
        connect_qp(writer, target->qp_num, port.lid);
    }
    return 0;
}
