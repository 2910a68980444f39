// `hello 7000` waits for a word, and `hello 7000 world` sends one. Start them in either order.
#include <pinbell/pinbell.h>
#include <stdio.h>

#define TRY(call) \
    if ((call) < 0) return fprintf(stderr, "%s\n", pinbell_last_error()), 1

int main(int argc, char** argv) {
    struct pinbell_device* device;
    struct pinbell_cq* cq;
    struct pinbell_qp_record qp;
    struct pinbell_region region;
    struct pinbell_listener* listener;
    struct ibv_wc completion;
    char text[64] = "";
    TRY(pinbell_open(NULL, &device));
    TRY(pinbell_register(device, text, sizeof text, IBV_ACCESS_LOCAL_WRITE, &region));
    TRY(pinbell_create_cq(device, 128, &cq));
    TRY(pinbell_create_qp(device, cq, cq, NULL, &qp));
    struct ibv_sge sge = {region.address, sizeof text - 1, region.lkey};
    if (argc > 2) {
        struct ibv_send_wr *bad_wr, send = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND};
        send.send_flags = IBV_SEND_SIGNALED;
        snprintf(text, sizeof text, "%s", argv[2]);
        TRY(pinbell_dial(argv[1], "our secret", device, qp.qp_number, NULL, 60000));
        TRY(pinbell_post_send(device, qp.qp_number, &send, PINBELL_IMMEDIATE, &bad_wr));
    } else {
        struct ibv_recv_wr *bad_wr, receive = {.sg_list = &sge, .num_sge = 1};
        TRY(pinbell_post_receive(device, qp.qp_number, &receive, PINBELL_IMMEDIATE, &bad_wr));
        TRY(pinbell_listen(argv[1], "our secret", &listener));
        TRY(pinbell_accept(listener, device, qp.qp_number, NULL, 60000));
    }
    TRY(pinbell_wait(cq, 1, &completion, 60000));
    printf("%s: hello, %s\n", ibv_wc_status_str(completion.status), text);
    return pinbell_close(device) != 0 || completion.status != IBV_WC_SUCCESS;
}
