// Two sequence numbers in a page that a CUDA stream shares with its worker thread. The GPU writes
// `rung` when it reaches a doorbell, and blocks on `released`.
#pragma once

#include <atomic>
#include <future>

#include "api/cuda_driver.hpp"
#include "os/mapping.hpp"

namespace pinbell::api {

class CudaDoorbell {
public:
    explicit CudaDoorbell(CudaDriver::Stream stream);
    ~CudaDoorbell();
    CudaDoorbell(const CudaDoorbell&) = delete;
    CudaDoorbell& operator=(const CudaDoorbell&) = delete;

    /// Returns the sequence number that the GPU will write. With `blocks_gpu`, the GPU then waits
    /// for release_gpu(). Callers must serialise.
    uint32_t enqueue_ring(bool blocks_gpu);

    /// For the worker thread only. The waits throw if the GPU has failed and will never ring.
    void wait_for_ring(uint32_t sequence);
    void wait_for_last_ring() { wait_for_ring(last_sequence_); }
    void release_gpu(uint32_t sequence) const;

private:
    struct Counters {
        alignas(128) std::atomic<uint32_t> rung;
        alignas(128) std::atomic<uint32_t> released;
    };

    class ContextGuard;

    Counters& get_counters() const { return *page_.as<Counters>(); }
    void enqueue_next_sequence();
    void poll_health_check();
    void check_health() const;

    const CudaDriver& cuda_;
    CudaDriver::Stream stream_;
    const os::Mapping page_;
    CudaDriver::Context context_ = nullptr;
    CudaDriver::Address address_ = 0;  // the page's device address
    unsigned wait_flags_ = CudaDriver::wait_value_geq;
    // Always idle, so that a query reports only the context's errors.
    CudaDriver::Stream probe_stream_ = nullptr;
    std::future<void> health_check_;
    uint32_t last_sequence_ = 0;
};

}  // namespace pinbell::api
