#include "tensor/parallel.hpp"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace pinbell::tensor {
namespace {

constexpr size_t max_thread_count = 8;

/// Without an affinity mask, a new thread may stay on its creator's CPU until the work is done.
cpu_set_t get_other_cpus() {
    cpu_set_t others{};
    sched_getaffinity(0, sizeof others, &others);
    CPU_CLR(sched_getcpu(), &others);
    return others;
}

}  // namespace

void run_in_parallel(size_t job_count, uint64_t total_bytes,
                     const std::function<void(size_t)>& job) {
    std::atomic<size_t> next_index{0};
    std::atomic<bool> has_failed{false};
    std::exception_ptr failure;
    const auto run_jobs = [&] {
        try {
            for (size_t index = 0; !has_failed && (index = next_index++) < job_count;) job(index);
        } catch (...) {
            if (!has_failed.exchange(true)) failure = std::current_exception();
        }
    };
    if (const size_t thread_count =
            std::min<uint64_t>({job_count, total_bytes / max_job_bytes, max_thread_count});
        thread_count > 1) {
        const cpu_set_t cpus = get_other_cpus();
        std::mutex affinity_mutex;  // a worker must not exit before its affinity is set
        std::vector<std::jthread> workers;
        while (workers.size() < std::min<size_t>(thread_count - 1, CPU_COUNT(&cpus))) {
            const std::lock_guard guard(affinity_mutex);
            workers.emplace_back([&] {
                {
                    const std::lock_guard affinity_guard(affinity_mutex);
                }
                run_jobs();
            });
            pthread_setaffinity_np(workers.back().native_handle(), sizeof cpus, &cpus);
        }
        run_jobs();
    } else {
        run_jobs();
    }
    if (failure) std::rethrow_exception(failure);
}

}  // namespace pinbell::tensor
