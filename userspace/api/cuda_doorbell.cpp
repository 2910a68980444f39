#include "api/cuda_doorbell.hpp"

#include "os/deadline.hpp"

namespace pinbell::api {
namespace {

constexpr os::Duration health_check_interval = std::chrono::milliseconds(10);

bool can_flush_remote_writes(const CudaDriver& cuda) {
    int gpu = 0;
    int is_supported = 0;
    cuda.check_result(cuda.cuCtxGetDevice(&gpu), "find the stream's GPU", EIO);
    cuda.check_result(
        cuda.cuDeviceGetAttribute(&is_supported, CudaDriver::can_flush_remote_writes, gpu),
        "query the stream's GPU", EIO);
    return is_supported != 0;
}

}  // namespace

/// Makes the stream's context current, and relaxes the thread's capture mode. Otherwise registering
/// or querying would invalidate the capture of any stream, on any thread.
class CudaDoorbell::ContextGuard {
public:
    explicit ContextGuard(const CudaDoorbell& owner) : cuda_(owner.cuda_) {
        cuda_.check_result(cuda_.cuCtxPushCurrent_v2(owner.context_), "enter the stream's context",
                           EIO);
        cuda_.cuThreadExchangeStreamCaptureMode(&capture_mode_);
    }
    ~ContextGuard() {
        cuda_.cuThreadExchangeStreamCaptureMode(&capture_mode_);
        CudaDriver::Context popped_context = nullptr;
        cuda_.cuCtxPopCurrent_v2(&popped_context);
    }
    ContextGuard(const ContextGuard&) = delete;
    ContextGuard& operator=(const ContextGuard&) = delete;

private:
    const CudaDriver& cuda_;
    int capture_mode_ = CudaDriver::relaxed_capture;
};

CudaDoorbell::CudaDoorbell(CudaDriver::Stream stream)
    : cuda_(CudaDriver::load()),
      stream_(stream),
      page_(os::create_memory_file("pinbell-stream", os::get_page_bytes()), os::get_page_bytes(),
            os::Protection::read_write) {
    if (reinterpret_cast<uintptr_t>(stream) == CudaDriver::per_thread_stream)
        os::throw_error(EINVAL,
                        "cuda_stream is the per-thread default stream, which differs in each "
                        "thread; use a created stream");
    cuda_.check_result(cuda_.cuStreamGetCtx(stream, &context_), "find the context of cuda_stream",
                       EINVAL);
    const ContextGuard context_guard(*this);
    // Without it, later kernels need not see what an adapter has written to the GPU's memory.
    if (can_flush_remote_writes(cuda_)) wait_flags_ |= CudaDriver::wait_value_flush;
    cuda_.check_result(
        cuda_.cuMemHostRegister_v2(page_.data(), page_.size(), CudaDriver::portable_and_mapped),
        "register a doorbell", EIO);
    try {
        cuda_.check_result(cuda_.cuMemHostGetDevicePointer_v2(&address_, page_.data(), 0),
                           "map a doorbell", EIO);
        cuda_.check_result(cuda_.cuStreamCreate(&probe_stream_, CudaDriver::non_blocking),
                           "create a stream", EIO);
    } catch (...) {
        cuda_.cuMemHostUnregister(page_.data());
        throw;
    }
}

CudaDoorbell::~CudaDoorbell() {
    if (health_check_.valid()) health_check_.wait();
    os::catch_to_errno("destroying a stream", [&] {
        const ContextGuard context_guard(*this);
        cuda_.cuStreamDestroy_v2(probe_stream_);
        cuda_.cuMemHostUnregister(page_.data());
    });
}

uint32_t CudaDoorbell::enqueue_ring(bool blocks_gpu) {
    const ContextGuard context_guard(*this);
    int is_capturing = 0;
    const CudaDriver::Result result = cuda_.cuStreamIsCapturing(stream_, &is_capturing);
    if (result == CudaDriver::implicit_capture)
        os::throw_error(EINVAL,
                        "stream is the null stream, which waits for one that is being captured");
    cuda_.check_result(result, "query the stream's capture status", EIO);
    if (is_capturing != 0)
        os::throw_error(EINVAL, "stream is being captured, and a graph cannot replay its doorbell");
    enqueue_next_sequence();
    const uint32_t sequence = last_sequence_;
    if (!blocks_gpu) return sequence;
    cuda_.check_result(cuda_.cuStreamWaitValue32_v2(
                           stream_, address_ + offsetof(Counters, released), sequence, wait_flags_),
                       "enqueue a wait on the stream", EIO);
    // This ring signals that the GPU no longer reads the page. The wait is already enqueued, so a
    // failure here must not cancel its task.
    os::catch_to_errno("ringing a doorbell", [&] { enqueue_next_sequence(); });
    return sequence;
}

void CudaDoorbell::enqueue_next_sequence() {
    cuda_.check_result(cuda_.cuStreamWriteValue32_v2(stream_, address_ + offsetof(Counters, rung),
                                                     last_sequence_ + 1, 0),
                       "ring a doorbell", EIO);
    ++last_sequence_;
}

// Polls, because the GPU's store raises no event.
void CudaDoorbell::wait_for_ring(uint32_t sequence) {
    const auto has_rung = [&] {
        // Pairs with the system-wide fence that the GPU puts before its store.
        return static_cast<int32_t>(get_counters().rung.load(std::memory_order_acquire) -
                                    sequence) >= 0;
    };
    // After health_check_interval, sleep between polls so that a long kernel does not cost a core.
    if (os::wait_until(health_check_interval, has_rung)) return;
    for (os::Deadline next_check({}); !has_rung(); os::sleep_for(std::chrono::microseconds(50))) {
        if (!next_check.has_passed()) continue;
        poll_health_check();
        next_check = os::Deadline(health_check_interval);
    }
}

// Any CUDA call can block while another thread's call, such as cuMemFree(), waits for the GPU,
// which may itself wait for the worker thread. So the query runs on a separate thread.
void CudaDoorbell::poll_health_check() {
    if (health_check_.valid()) {
        if (health_check_.wait_for(os::Duration::zero()) != std::future_status::ready) return;
        health_check_.get();
    }
    try {
        health_check_ = std::async(std::launch::async, &CudaDoorbell::check_health, this);
    } catch (const std::exception&) {
        // Failure to start a thread is not a GPU failure. The next interval retries.
    }
}

void CudaDoorbell::check_health() const {
    const ContextGuard context_guard(*this);
    const CudaDriver::Result result = cuda_.cuStreamQuery(probe_stream_);
    if (result != CudaDriver::not_ready)
        cuda_.check_result(result, "finish the stream's work", EIO);
}

void CudaDoorbell::release_gpu(uint32_t sequence) const {
    // Publishes the received data; pairs with the GPU's cuStreamWaitValue32.
    get_counters().released.store(sequence, std::memory_order_release);
}

}  // namespace pinbell::api
