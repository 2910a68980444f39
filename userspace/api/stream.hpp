// A FIFO of tasks that one worker thread executes. On a CUDA stream, each task first waits for the
// GPU to ring its doorbell.
#pragma once

#include <list>
#include <optional>

#include "api/completion_queue.hpp"
#include "api/cuda_doorbell.hpp"
#include "os/thread.hpp"

namespace pinbell::api {

class Stream : public Handle<Stream, pinbell_stream> {
public:
    static constexpr const char* type_name = "stream";
    static constexpr const char* parameter_name = "stream";

    /// `has_failed` is true if an earlier task has failed.
    using Work = std::function<void(bool has_failed)>;

    /// `doorbell` is null for a host stream.
    explicit Stream(std::unique_ptr<CudaDoorbell> doorbell);
    ~Stream();

    /// The result owns the lock if the stream is idle, so that the caller may run the next task
    /// itself.
    std::unique_lock<std::mutex> try_lock_if_idle();

    /// The GPU does not wait for a doorbell task. It waits for the other two kinds.
    void add_doorbell(Work work) { add_task(std::move(work), false); }
    void add_call(void (*function)(void*), void* argument);
    void add_wait(CompletionQueue& queue, ibv_wc& completion, int timeout_ms);

    void synchronize(os::Deadline deadline);
    /// Throws EDEADLK on the worker thread, which would wait for itself.
    void check_not_worker_thread() const;

private:
    using Guard = std::unique_lock<std::mutex>;

    struct Task {
        Work work;
        bool blocks_gpu;
        uint32_t sequence = 0;
    };

    void add_task(Work work, bool blocks_gpu);
    void run_worker();
    Task* wait_for_task();
    void execute_task(const Task& task);

    const std::unique_ptr<CudaDoorbell> doorbell_;
    // Keeps tasks in doorbell order. CUDA may block under this lock until the worker makes
    // progress.
    std::mutex order_lock_;

    std::mutex lock_;  // guards the members below
    std::condition_variable task_added_;
    std::condition_variable task_finished_;
    std::list<Task> tasks_;  // the running task stays at the front
    std::atomic<uint64_t> added_count_{0};
    std::atomic<uint64_t> finished_count_{0};
    uint64_t min_target_count_ = UINT64_MAX;  // the lowest finished_count_ that a waiter needs
    std::array<char, 256> error_message_{};   // the first unreported failure
    std::atomic<bool> has_failed_{false};
    std::shared_ptr<CompletionQueue> awaited_cq_;
    std::atomic<bool> is_stopping_{false};

    std::optional<os::Thread> thread_;
};

}  // namespace pinbell::api
