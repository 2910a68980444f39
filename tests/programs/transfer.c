// A plain verbs program in which two processes send, write and read. With an argument it then
// triggers the named bug, for a sanitizer to detect.
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "endpoint.h"

#ifndef ROUND_COUNT
#define ROUND_COUNT 20
#endif

static volatile int shared_value = INT_MAX;

static void* write_shared_value(void* unused) {
    shared_value = 0;
    return unused;
}

static void trigger_bug(const char* name) {
    if (strcmp(name, "overrun") == 0) {
        char* volatile block = calloc(1, 8);
        shared_value = (unsigned char)block[8];
        free(block);
    } else if (strcmp(name, "overflow") == 0) {
        shared_value = shared_value + 1;
    } else if (strcmp(name, "race") == 0) {
        pthread_t thread;
        REQUIRE(pthread_create(&thread, NULL, write_shared_value, NULL) == 0);
        usleep(100000);
        write_shared_value(NULL);
        pthread_join(thread, NULL);
    }
}

int main(int argc, char** argv) {
    int sockets[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    const pid_t child = fork();
    REQUIRE(child >= 0);
    const int rank = child == 0;
    close(sockets[!rank]);

    struct endpoint endpoint = {.socket = sockets[rank]};
    open_endpoint(&endpoint);
    // Clients probe for dma-buf support in this way.
    REQUIRE(!ibv_reg_dmabuf_mr(endpoint.pd, 0, 0, 0, -1, 0));
    register_buffers(&endpoint);
    connect_endpoint(&endpoint);
    for (int round = 1; round <= ROUND_COUNT; round++) {
        run_transfer_round(&endpoint, (char)(2 * round + rank), (char)(2 * round + !rank));
    }
    close_endpoint(&endpoint);
    if (child == 0) return 0;

    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
    if (argc > 1) trigger_bug(argv[1]);
    puts("transferred");
    return 0;
}
