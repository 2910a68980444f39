// Raises SIGSTOP after each stage of a connection's lifetime, so that a test can inspect it.
// argv[1] is the process name. Environment flags: STOP_BEFORE_TRAFFIC adds a stop after creating
// the QP, EXIT_MAIN_THREAD calls pthread_exit() in main(), and FORBID_DUMPS clears PR_SET_DUMPABLE.
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>

#include "endpoint.h"

enum { round_count = 5 };

static struct endpoint endpoint;

static void connect_and_transfer(char local_byte, char peer_byte) {
    register_buffers(&endpoint);
    connect_endpoint(&endpoint);
    for (int round = 0; round < round_count; round++)
        run_transfer_round(&endpoint, local_byte, peer_byte);
}

static void expect_completion(enum ibv_wc_status status) {
    struct ibv_wc completion;
    while (ibv_poll_cq(endpoint.cq, 1, &completion) == 0) sched_yield();
    REQUIRE(completion.status == status);
}

static void fail_write_and_flush_receive(void) {
    struct ibv_recv_wr* bad_wr = NULL;
    struct ibv_recv_wr receive = {0};
    endpoint.peer[write_target].address += buffer_bytes;
    post_send(&endpoint, IBV_WR_RDMA_WRITE, source, write_target);
    expect_completion(IBV_WC_REM_ACCESS_ERR);
    REQUIRE(ibv_post_recv(endpoint.qp, &receive, &bad_wr) == 0);
    expect_completion(IBV_WC_WR_FLUSH_ERR);
}

static void* run_stages(void* unused) {
    open_endpoint(&endpoint);
    if (getenv("STOP_BEFORE_TRAFFIC")) raise(SIGSTOP);
    connect_and_transfer(1, 2);
    raise(SIGSTOP);
    fail_write_and_flush_receive();
    raise(SIGSTOP);
    REQUIRE(ibv_destroy_qp(endpoint.qp) == 0);
    raise(SIGSTOP);
    REQUIRE(ibv_close_device(endpoint.context) == 0);
    raise(SIGSTOP);
    return unused;
}

int main(int argc, char** argv) {
    int sockets[2];
    REQUIRE(argc > 1 && socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    const pid_t child = fork();
    REQUIRE(child >= 0);
    endpoint.socket = sockets[child == 0];
    close(sockets[child != 0]);
    if (child == 0) {
        open_endpoint(&endpoint);
        connect_and_transfer(2, 1);
        wait_at_barrier(&endpoint);  // blocks until the parent exits
    }
    REQUIRE(prctl(PR_SET_NAME, argv[1]) == 0);
    if (getenv("FORBID_DUMPS")) REQUIRE(prctl(PR_SET_DUMPABLE, 0) == 0);
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, run_stages, NULL) == 0);
    if (getenv("EXIT_MAIN_THREAD")) pthread_exit(NULL);
    return pthread_join(thread, NULL);
}
