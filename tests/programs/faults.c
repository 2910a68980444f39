// A preload that corrupts work requests as selected by $FAULT.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pinbell/pinbell.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static bool is_fault_selected(const char* fault) {
    const char* selected = getenv("FAULT");
    return selected && strcmp(selected, fault) == 0;
}

static void flip_one_bit(const struct ibv_sge* message) {
    ((char*)(uintptr_t)message->addr)[message->length / 2] ^= 1;
}

int pinbell_post_send(struct pinbell_device* device, uint32_t qp_number,
                      struct ibv_send_wr* request, struct pinbell_stream* stream,
                      struct ibv_send_wr** bad_wr) {
    __typeof__(pinbell_post_send)* real = dlsym(RTLD_NEXT, "pinbell_post_send");
    const enum ibv_wr_opcode opcode = request->opcode;
    if (opcode == IBV_WR_RDMA_WRITE && is_fault_selected("corrupt-write"))
        flip_one_bit(request->sg_list);
    if (opcode == IBV_WR_SEND && is_fault_selected("corrupt-send")) flip_one_bit(request->sg_list);
    if (opcode == IBV_WR_RDMA_READ && is_fault_selected("short-read")) request->sg_list->length--;
    if (opcode == IBV_WR_RDMA_WRITE && is_fault_selected("long-write")) request->sg_list->length++;
    if (opcode == IBV_WR_RDMA_WRITE && is_fault_selected("bad-key"))
        request->wr.rdma.rkey ^= 0x5a5a5a;
    return real(device, qp_number, request, stream, bad_wr);
}
