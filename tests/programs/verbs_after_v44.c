// Calls the verbs added after rdma-core 44. Requires the headers of rdma-core 65 or later.
#include <infiniband/verbs.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "require.h"

#define REQUIRE_ERRNO(failed, error) REQUIRE((errno = 0, failed) && errno == (error))

enum { buffer_bytes = 20000 };

static void test_extended_structs_are_filled(struct ibv_context* context) {
    struct ibv_port_attr port;
    memset(&port, 0xff, sizeof port);
    REQUIRE(ibv_query_port(context, 1, &port) == 0);
    REQUIRE(port.state == IBV_PORT_ACTIVE && port.active_speed_ex == 0);
    struct ibv_device_attr_ex device;
    REQUIRE(ibv_query_device_ex(context, NULL, &device) == 0 && device.phys_port_cnt_ex == 1);
}

static void test_reg_mr_ex(struct ibv_pd* pd) {
    static char memory[100];
    struct ibv_mr_init_attr request = {.length = sizeof memory, .addr = memory};
    REQUIRE_ERRNO(!ibv_reg_mr_ex(pd, &request), EINVAL);
    request.comp_mask = IBV_REG_MR_MASK_FD;
    REQUIRE_ERRNO(!ibv_reg_mr_ex(pd, &request), EINVAL);
    request.comp_mask |= IBV_REG_MR_MASK_FD_OFFSET | IBV_REG_MR_MASK_IOVA;
    REQUIRE_ERRNO(!ibv_reg_mr_ex(pd, &request), EBADF);
    request.comp_mask = IBV_REG_MR_MASK_ADDR | IBV_REG_MR_MASK_IOVA;
    request.iova = UINT64_MAX;
    REQUIRE_ERRNO(!ibv_reg_mr_ex(pd, &request), EINVAL);
    request.comp_mask = IBV_REG_MR_MASK_ADDR;
    struct ibv_mr* mr = ibv_reg_mr_ex(pd, &request);
    REQUIRE(mr && mr->addr == memory && mr->length == sizeof memory && ibv_dereg_mr(mr) == 0);
    request.access = IBV_ACCESS_REMOTE_WRITE;
    REQUIRE_ERRNO(!ibv_reg_mr_ex(pd, &request), EINVAL);
}

static void test_buffers_are_shared_and_bounds_checked(struct ibv_pd* pd, struct ibv_pd* other) {
    struct ibv_buf* buffer = NULL;
    REQUIRE_ERRNO(!ibv_alloc_buf(pd, 0, &buffer), EINVAL);
    char* memory = ibv_alloc_buf(pd, buffer_bytes, &buffer);
    REQUIRE(memory && (uintptr_t)memory % getpagesize() == 0);
    if (fork() == 0) _exit(memory[0] = 1);
    REQUIRE(wait(NULL) > 0 && memory[0] == 1);

    REQUIRE_ERRNO(!ibv_reg_buf_mr(pd, buffer, memory - 1, 2, 0), EINVAL);
    REQUIRE_ERRNO(!ibv_reg_buf_mr(pd, buffer, memory + 1, buffer_bytes, 0), EINVAL);
    REQUIRE_ERRNO(!ibv_reg_buf_mr(other, buffer, memory, 1, 0), EINVAL);
    REQUIRE_ERRNO(ibv_export_buf_dmabuf_fd(buffer) == -1, ENODATA);
    struct ibv_mr* mr = ibv_reg_buf_mr(pd, buffer, memory + 1, buffer_bytes - 1, 0);
    REQUIRE(mr && mr->addr == memory + 1 && ibv_dereg_mr(mr) == 0);
    ibv_free_buf(buffer);
}

static void test_unsupported_calls_fail(struct ibv_context* context, struct ibv_pd* pd) {
    REQUIRE(ibv_query_port_speed(context, 1, &(uint64_t){0}) == EOPNOTSUPP);
    REQUIRE(ibv_query_comp_cntr_caps(context, &(struct ibv_comp_cntr_caps){0}) == EOPNOTSUPP);
    REQUIRE_ERRNO(!ibv_create_comp_cntr(context, &(struct ibv_comp_cntr_init_attr){0}), EOPNOTSUPP);
    REQUIRE_ERRNO(!ibv_alloc_dmah(context, &(struct ibv_dmah_init_attr){0}), EOPNOTSUPP);

    struct ibv_cq* cq = ibv_create_cq(context, 1, NULL, NULL, 0);
    struct ibv_qp_init_attr_ex init_attr = {
        .send_cq = cq,
        .recv_cq = cq,
        .qp_type = IBV_QPT_RC,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = pd,
        .send_ops_flags = IBV_QP_EX_WITH_FLUSH};
    // The slot of ibv_wr_flush lies beyond an ibv_qp_ex of version 44.
    REQUIRE_ERRNO(!ibv_create_qp_ex(context, &init_attr), EOPNOTSUPP);
    init_attr.comp_mask = IBV_QP_INIT_ATTR_PD;
    struct ibv_qp* qp = ibv_create_qp_ex(context, &init_attr);
    REQUIRE(qp && ibv_qp_attach_comp_cntr(qp, NULL, NULL) == EOPNOTSUPP);
}

int main(void) {
    struct ibv_context* context = ibv_open_device(ibv_get_device_list(NULL)[0]);
    REQUIRE(context);
    struct ibv_pd* pd = ibv_alloc_pd(context);
    test_extended_structs_are_filled(context);
    test_reg_mr_ex(pd);
    test_buffers_are_shared_and_bounds_checked(pd, ibv_alloc_pd(context));
    test_unsupported_calls_fail(context, pd);
    return ibv_close_device(context);
}
