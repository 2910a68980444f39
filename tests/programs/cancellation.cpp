// Cancels threads that are blocked in pinbell's calls. Their destructors must run.
#include <infiniband/verbs.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <atomic>
#include <exception>
#include <fstream>
#include <functional>
#include <string>

#include "require.h"

namespace {

struct BlockedThread {
    std::function<void()> call;
    std::atomic<pid_t> id = 0;
    bool is_unwound = false;
};

void* run_thread(void* argument) {
    struct Guard {
        BlockedThread& thread;
        ~Guard() { thread.is_unwound = true; }
    } guard{*static_cast<BlockedThread*>(argument)};
    guard.thread.id = gettid();
    guard.thread.call();
    return nullptr;
}

bool is_sleeping(pid_t id) {
    std::string line;
    std::getline(std::ifstream("/proc/self/task/" + std::to_string(id) + "/stat"), line);
    return line.find(") S ") != std::string::npos;
}

void cancel_blocked_call(std::function<void()> call) {
    BlockedThread thread{std::move(call)};
    pthread_t handle{};
    void* result = nullptr;
    REQUIRE(pthread_create(&handle, nullptr, run_thread, &thread) == 0);
    while (!is_sleeping(thread.id)) usleep(1000);
    REQUIRE(pthread_cancel(handle) == 0 && pthread_join(handle, &result) == 0);
    REQUIRE(result == PTHREAD_CANCELED && thread.is_unwound && std::uncaught_exceptions() == 0);
}

}  // namespace

int main() {
    ibv_context* context = ibv_open_device(ibv_get_device_list(nullptr)[0]);
    REQUIRE(context);
    ibv_comp_channel* completion_channel = ibv_create_comp_channel(context);
    rdma_event_channel* cm_channel = rdma_create_event_channel();
    REQUIRE(completion_channel && cm_channel);

    ibv_cq* cq = nullptr;
    void* cq_context = nullptr;
    ibv_async_event async_event{};
    rdma_cm_event* cm_event = nullptr;
    cancel_blocked_call([&] { ibv_get_cq_event(completion_channel, &cq, &cq_context); });
    cancel_blocked_call([&] { ibv_get_async_event(context, &async_event); });
    cancel_blocked_call([&] { rdma_get_cm_event(cm_channel, &cm_event); });
    REQUIRE(ibv_destroy_comp_channel(completion_channel) == 0 && ibv_close_device(context) == 0);
    puts("cancelled");
}
