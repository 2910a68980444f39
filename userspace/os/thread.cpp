#include "os/thread.hpp"

#include <link.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <span>
#include <utility>

#include "os/error.hpp"

namespace pinbell::os {
namespace {

/// The first version of struct sched_attr, which glibc lacks before 2.41.
struct SchedulingAttributes {
    uint32_t size;
    uint32_t policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime_ns;
    uint64_t deadline_ns;
    uint64_t period_ns;
};

/// glibc allocates static TLS from each thread's stack, so its size is added.
size_t get_small_stack_bytes() {
    size_t total_bytes = 512 << 10;
    const auto add_storage = [](dl_phdr_info* object, size_t, void* total) {
        for (const auto& header : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
            if (header.p_type == PT_TLS)
                *static_cast<size_t*>(total) += header.p_memsz + header.p_align;
        }
        return 0;
    };
    dl_iterate_phdr(add_storage, &total_bytes);
    return total_bytes;
}

sigset_t make_blocked_signals() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS, SIGTRAP})
        sigdelset(&blocked, fault);
    return blocked;
}

/// Runs in the creating thread, which might otherwise starve the new one.
void reset_scheduling(pthread_t thread) {
    const int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
    const bool is_real_time = policy == SCHED_FIFO || policy == SCHED_RR;
    if (const sched_param parameters{}; is_real_time)
        pthread_setschedparam(thread, SCHED_OTHER, &parameters);
    cpu_set_t cpus;
    if (is_real_time || (sched_getaffinity(0, sizeof cpus, &cpus) == 0 && CPU_COUNT(&cpus) == 1)) {
        std::memset(&cpus, 0xff, sizeof cpus);  // the kernel applies the cgroup's cpuset
        pthread_setaffinity_np(thread, sizeof cpus, &cpus);
    }
}

/// From Linux 6.12 this lets a waking thread preempt one that spins.
void request_short_time_slice() {
    SchedulingAttributes attributes{};
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) < 0 ||
        attributes.policy != SCHED_OTHER)
        return;
    attributes.runtime_ns = 100'000;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

Thread::Thread(const char* name, std::function<void()> body, Stack stack)
    : name_(name), body_(std::move(body)) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (stack == Stack::small) pthread_attr_setstacksize(&attributes, get_small_stack_bytes());
    const sigset_t blocked = make_blocked_signals();
    sigset_t previous;
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    const int error = pthread_create(&handle_, &attributes, run, this);
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    pthread_attr_destroy(&attributes);
    if (error != 0) throw_error(ENOMEM, "cannot start a thread; raise `ulimit -u` or `ulimit -v`");
    reset_scheduling(handle_);
}

Thread::~Thread() {
    pthread_join(handle_, nullptr);
}

void* Thread::run(void* thread) {
    const Thread& self = *static_cast<Thread*>(thread);
    pthread_setname_np(pthread_self(), self.name_);
    request_short_time_slice();
    self.body_();
    return nullptr;
}

}  // namespace pinbell::os
