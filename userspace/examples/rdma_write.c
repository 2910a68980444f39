/*
 * Writes one half of a buffer into the other, through a queue pair that is connected to itself,
 * and queries the counters for the path that was used.
 *
 *     cc rdma_write.c $(pkg-config --cflags --libs pinbell-preload) -o rdma_write
 */
#include <pinbell/pinbell.h>

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { port = 1, message_bytes = 1 << 20 };
enum { access_flags = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE };

static void check(int error, const char* call) {
    if (error == 0) return;
    fprintf(stderr, "%s: %s\n", call, strerror(abs(error)));
    exit(EXIT_FAILURE);
}

static void* check_pointer(void* object, const char* call) {
    check(object ? 0 : errno, call);
    return object;
}

static void connect_loopback(struct ibv_qp* qp) {
    struct ibv_port_attr port_attr;
    check(ibv_query_port(qp->context, port, &port_attr), "ibv_query_port");
    struct ibv_qp_attr attributes = {
        .port_num = port,
        .qp_access_flags = access_flags,
        .path_mtu = port_attr.active_mtu,
        .dest_qp_num = qp->qp_num,
        .ah_attr = {.dlid = port_attr.lid, .port_num = port},
        .timeout = 14,
        .retry_cnt = 7,
    };
    const struct {
        enum ibv_qp_state state;
        int mask;
    } transitions[] = {
        {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
        {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
        {IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                          IBV_QP_MAX_QP_RD_ATOMIC},
    };
    for (size_t i = 0; i < sizeof transitions / sizeof *transitions; ++i) {
        attributes.qp_state = transitions[i].state;
        check(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | transitions[i].mask), "ibv_modify_qp");
    }
}

static void write_and_wait(struct ibv_qp* qp, struct ibv_mr* mr, char* target, const char* source) {
    struct ibv_sge sge = {(uintptr_t)source, message_bytes, mr->lkey};
    struct ibv_send_wr request = {
        .sg_list = &sge,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_WRITE,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = {(uintptr_t)target, mr->rkey},
    };
    struct ibv_send_wr* bad_wr;
    check(ibv_post_send(qp, &request, &bad_wr), "ibv_post_send");

    struct ibv_wc completion;
    int count = 0;
    while (count == 0) count = ibv_poll_cq(qp->send_cq, 1, &completion);
    check(count < 0 ? EIO : 0, "ibv_poll_cq");
    check(completion.status == IBV_WC_SUCCESS ? 0 : EIO, ibv_wc_status_str(completion.status));
}

int main(void) {
    struct ibv_device** devices = check_pointer(ibv_get_device_list(NULL), "ibv_get_device_list");
    check(devices[0] ? 0 : ENODEV, "ibv_get_device_list");
    struct ibv_context* context = check_pointer(ibv_open_device(devices[0]), "ibv_open_device");
    struct ibv_pd* pd = check_pointer(ibv_alloc_pd(context), "ibv_alloc_pd");
    struct ibv_cq* cq = check_pointer(ibv_create_cq(context, 1, NULL, NULL, 0), "ibv_create_cq");
    struct ibv_qp_init_attr init_attr = {
        .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    struct ibv_qp* qp = check_pointer(ibv_create_qp(pd, &init_attr), "ibv_create_qp");
    connect_loopback(qp);

    /* Any memory can be registered; peers can map this kind even without the kernel module. */
    void* memory;
    check(pinbell_alloc(2 * message_bytes, &memory), "pinbell_alloc");
    struct ibv_mr* mr =
        check_pointer(ibv_reg_mr(pd, memory, 2 * message_bytes, access_flags), "ibv_reg_mr");
    char* source = memset(memory, 'p', message_bytes);
    char* target = source + message_bytes;
    write_and_wait(qp, mr, target, source);
    check(memcmp(target, source, message_bytes) == 0 ? 0 : EIO, "memcmp");

    struct pinbell_counters counters = {.size = sizeof counters};
    check(pinbell_query_counters(qp, &counters), "pinbell_query_counters");
    printf("%s moved %" PRIu64 " bytes by loads and stores\n", ibv_get_device_name(devices[0]),
           counters.mapped_bytes);

    ibv_destroy_qp(qp);
    ibv_dereg_mr(mr);
    pinbell_free(memory);
    ibv_destroy_cq(cq);
    ibv_dealloc_pd(pd);
    ibv_close_device(context);
    ibv_free_device_list(devices);
    return EXIT_SUCCESS;
}
