#include "api/stream.hpp"

#include "os/cpu.hpp"

namespace pinbell::api {
namespace {

thread_local const Stream* running_stream = nullptr;

template <class Condition>
void spin_while(Condition condition, os::Deadline deadline = os::Deadline::never()) {
    if (!condition()) return;
    for (const auto end = deadline.limit_to(spin_duration); condition() && !end.has_passed();)
        os::relax_cpu();
}

/// If no completion arrives, synthesises one whose status gives the reason.
void wait_for_completion(CompletionQueue& queue, ibv_wc& completion, int timeout_ms,
                         const std::atomic<bool>& is_cancelled) {
    int found = 0;
    const int error = os::catch_to_errno("pinbell_stream_wait", [&] {
        found = queue.wait(1, &completion, make_deadline(timeout_ms), is_cancelled);
    });
    if (found != 0) return;
    completion = {.status = error == 0           ? IBV_WC_RESP_TIMEOUT_ERR
                            : error == ECANCELED ? IBV_WC_WR_FLUSH_ERR
                                                 : IBV_WC_FATAL_ERR};
}

}  // namespace

Stream::Stream(std::unique_ptr<CudaDoorbell> doorbell) : doorbell_(std::move(doorbell)) {
    // The default stack size, because the thread runs application callbacks.
    thread_.emplace("pinbell-stream", [this] { run_worker(); }, os::Thread::Stack::default_size);
}

Stream::~Stream() {
    Guard guard(lock_);
    is_stopping_ = true;
    const auto awaited_cq = awaited_cq_;
    guard.unlock();
    task_added_.notify_one();
    if (awaited_cq) awaited_cq->interrupt();
    thread_.reset();
}

std::unique_lock<std::mutex> Stream::try_lock_if_idle() {
    if (doorbell_) return {};
    Guard order_guard(order_lock_);
    // Pairs with the increment in run_worker(), which publishes the last task's writes.
    return finished_count_ == added_count_ && !has_failed_ ? std::move(order_guard) : Guard();
}

void Stream::add_call(void (*function)(void*), void* argument) {
    add_task([=](bool) { function(argument); }, true);
}

void Stream::add_wait(CompletionQueue& queue, ibv_wc& completion, int timeout_ms) {
    const auto wait = [this, queue = queue.shared_from_this(), &completion, timeout_ms](bool) {
        const auto set_awaited_cq = [&](const std::shared_ptr<CompletionQueue>& awaited_cq) {
            const Guard guard(lock_);
            awaited_cq_ = awaited_cq;
        };
        set_awaited_cq(queue);
        wait_for_completion(*queue, completion, timeout_ms, is_stopping_);
        set_awaited_cq(nullptr);
        if (completion.status != IBV_WC_SUCCESS)
            os::throw_error(EIO, "a wait ended with ibv_wc_status {}",
                            static_cast<int>(completion.status));
    };
    add_task(wait, true);
}

void Stream::add_task(Work work, bool blocks_gpu) {
    std::list<Task> new_tasks;  // allocated first: nothing may throw after enqueue_ring()
    Task& task = new_tasks.emplace_back(Task{std::move(work), blocks_gpu});
    {
        const Guard order_guard(order_lock_);
        if (doorbell_) task.sequence = doorbell_->enqueue_ring(blocks_gpu);
        const Guard guard(lock_);
        tasks_.splice(tasks_.end(), new_tasks);
        ++added_count_;
    }
    task_added_.notify_one();
}

void Stream::run_worker() {
    running_stream = this;
    while (Task* task = wait_for_task()) {
        execute_task(*task);
        Guard guard(lock_);
        tasks_.pop_front();
        // A wake-up would delay the next task by microseconds, so skip it unless a waiter is
        // satisfied.
        if (++finished_count_ < min_target_count_) continue;
        min_target_count_ = UINT64_MAX;
        guard.unlock();
        task_finished_.notify_all();
    }
    if (doorbell_)
        os::catch_to_errno("destroying a stream", [&] { doorbell_->wait_for_last_ring(); });
}

/// Returns null when the stream is stopping and has no tasks.
Stream::Task* Stream::wait_for_task() {
    spin_while([&] { return added_count_ == finished_count_; });
    Guard guard(lock_);
    task_added_.wait(guard, [&] { return !tasks_.empty() || is_stopping_; });
    return tasks_.empty() ? nullptr : &tasks_.front();
}

void Stream::execute_task(const Task& task) {
    const auto run_step = [&](auto&& step) {
        if (os::catch_to_errno("a stream task", step) == 0) return;
        const Guard guard(lock_);
        if (!has_failed_.exchange(true))
            std::string_view(os::get_last_error())
                .copy(error_message_.data(), error_message_.size() - 1);
    };
    if (doorbell_) run_step([&] { doorbell_->wait_for_ring(task.sequence); });
    run_step([&] { task.work(has_failed_); });
    if (doorbell_ && task.blocks_gpu) doorbell_->release_gpu(task.sequence);
}

void Stream::synchronize(os::Deadline deadline) {
    check_not_worker_thread();
    const uint64_t target_count = added_count_;
    spin_while([&] { return finished_count_ < target_count; }, deadline);
    Guard guard(lock_);
    for (; finished_count_ < target_count;
         task_finished_.wait_until(guard, deadline.get_time_point())) {
        if (deadline.has_passed()) os::throw_error(ETIMEDOUT, "the stream still has pending tasks");
        min_target_count_ = std::min(min_target_count_, target_count);
    }
    if (!has_failed_) return;
    const auto cause = error_message_;
    // Posts that were enqueued in the meantime must still see the failure.
    if (tasks_.empty()) {
        has_failed_ = false;
        error_message_ = {};
    }
    os::throw_error(EIO, "{}", cause.data());
}

void Stream::check_not_worker_thread() const {
    if (running_stream == this)
        os::throw_error(EDEADLK, "a stream's callback cannot wait for its own stream");
}

}  // namespace pinbell::api

using namespace pinbell::api;

int pinbell_create_host_stream(pinbell_stream** stream) {
    return call_control_path(__func__, [&] {
        pinbell_stream*& out = dereference(stream, "stream");
        out = new Stream(nullptr);
    });
}

int pinbell_create_cuda_stream(void* cuda_stream, pinbell_stream** stream) {
    return call_control_path(__func__, [&] {
        pinbell_stream*& out = dereference(stream, "stream");
        out = new Stream(std::make_unique<CudaDoorbell>(cuda_stream));
    });
}

int pinbell_destroy_stream(pinbell_stream* stream) {
    return call_control_path(__func__, [&] {
        if (stream == PINBELL_IMMEDIATE)
            pinbell::os::throw_error(EINVAL,
                                     "stream is PINBELL_IMMEDIATE; use one that was created");
        Stream& found = Stream::find(stream);
        found.check_not_worker_thread();
        delete &found;
    });
}

int pinbell_stream_call(pinbell_stream* stream, void (*function)(void*), void* argument) {
    return call_control_path(__func__, [&] {
        check_not_null(function, "function");
        stream == PINBELL_IMMEDIATE ? function(argument)
                                    : Stream::find(stream).add_call(function, argument);
    });
}

int pinbell_stream_wait(pinbell_stream* stream, pinbell_cq* cq, ibv_wc* completion,
                        int timeout_ms) {
    return call_control_path(__func__, [&] {
        const auto queue = CompletionQueue::find(cq).shared_from_this();
        ibv_wc& out = dereference(completion, "completion");
        make_deadline(timeout_ms);
        stream == PINBELL_IMMEDIATE ? wait_for_completion(*queue, out, timeout_ms, false)
                                    : Stream::find(stream).add_wait(*queue, out, timeout_ms);
    });
}

int pinbell_synchronize(pinbell_stream* stream, int timeout_ms) {
    return call_control_path(__func__, [&] {
        const auto deadline = make_deadline(timeout_ms);
        if (stream != PINBELL_IMMEDIATE) Stream::find(stream).synchronize(deadline);
    });
}
