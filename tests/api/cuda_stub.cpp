#include "api/cuda_stub.h"

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace {

enum Result {
    success = 0,
    invalid_value = 1,
    out_of_memory = 2,
    invalid_context = 201,
    invalid_handle = 400,
    illegal_address = 700,
    capture_unsupported = 900,
    implicit_capture = 906
};

// Device addresses differ from host addresses by this offset.
constexpr std::uint64_t device_offset = 1ULL << 56;

struct Stream {
    void run() {
        for (std::unique_lock guard(lock);; guard.lock()) {
            work_added.wait(guard, [&] { return !work.empty(); });
            const auto next = std::move(work.front());
            work.pop_front();
            guard.unlock();
            next();
        }
    }

    std::mutex lock;
    std::condition_variable work_added;
    std::deque<std::function<void()>> work;
    std::atomic<bool> is_capturing{false};
    std::atomic<bool> has_implicit_capture{false};
};

int primary_context;
thread_local std::vector<void*> context_stack;
thread_local int capture_mode = 0;
std::atomic<int> capture_count{0};
std::atomic<bool> has_crashed{false};
std::atomic<bool> has_memory{true};
std::atomic<bool> can_flush{false};
std::atomic<int> flush_count{0};
std::atomic<bool> blocks_queries{false};
std::atomic<bool> has_blocked_query{false};
std::atomic<int> created_stream_count{0};
std::mutex pages_lock;
// Never destroyed, since stream threads keep running while the process exits.
auto& pages = *new std::map<std::uintptr_t, std::size_t>;

Result get_context_status() {
    return has_crashed ? illegal_address : context_stack.empty() ? invalid_context : success;
}

// For calls that are illegal during a capture on any thread, unless the capture mode is relaxed.
bool would_invalidate_capture() {
    constexpr int relaxed = 2;
    return capture_count != 0 && capture_mode != relaxed;
}

// Aborts if `device_address` is outside the registered host memory.
std::atomic<std::uint32_t>& translate_device_address(std::uint64_t device_address) {
    const std::uintptr_t address = device_address - device_offset;
    const std::lock_guard guard(pages_lock);
    auto page = pages.upper_bound(address);
    if (page == pages.begin()) std::abort();
    --page;
    if (address - page->first >= page->second) std::abort();
    return *reinterpret_cast<std::atomic<std::uint32_t>*>(address);
}

Result enqueue(void* stream, std::function<void()> work) {
    if (get_context_status() == success) cuda_stub_launch_kernel(stream, std::move(work));
    return get_context_status();
}

}  // namespace

extern "C" {

void* cuda_stub_create_stream() {
    auto* stream = new Stream;
    std::thread(&Stream::run, stream).detach();
    return stream;
}

void cuda_stub_launch_kernel(void* handle, std::function<void()> kernel) {
    auto& stream = *static_cast<Stream*>(handle);
    const std::lock_guard guard(stream.lock);
    stream.work.emplace_back([kernel = std::move(kernel)] {
        if (!has_crashed) kernel();
    });
    stream.work_added.notify_one();
}

void cuda_stub_set_capturing(void* stream, bool is_capturing) {
    static_cast<Stream*>(stream)->is_capturing = is_capturing;
    capture_count += is_capturing ? 1 : -1;
}

void cuda_stub_set_implicit_capture(void* stream) {
    static_cast<Stream*>(stream)->has_implicit_capture = true;
}

void cuda_stub_inject_out_of_memory() {
    has_memory = false;
}

void cuda_stub_enable_remote_write_flush() {
    can_flush = true;
}

int cuda_stub_count_flushes() {
    return flush_count;
}

void cuda_stub_inject_illegal_address() {
    has_crashed = true;
}

void cuda_stub_block_queries(bool is_blocking) {
    blocks_queries = is_blocking;
}

bool cuda_stub_has_blocked_query() {
    return has_blocked_query;
}

int cuda_stub_count_resources() {
    const std::lock_guard guard(pages_lock);
    return static_cast<int>(pages.size() + context_stack.size()) + created_stream_count +
           capture_mode;
}

int cuGetErrorName(int result, const char** name) {
    *name = result == illegal_address ? "CUDA_ERROR_ILLEGAL_ADDRESS" : "CUDA_ERROR_OF_ANOTHER_KIND";
    return success;
}

int cuCtxGetDevice(int* device) {
    *device = 0;
    return get_context_status();
}

int cuDeviceGetAttribute(int* value, int attribute, int) {
    constexpr int can_flush_remote_writes = 98;
    *value = can_flush ? 1 : 0;
    return attribute == can_flush_remote_writes ? success : invalid_value;
}

int cuCtxPushCurrent_v2(void* context) {
    if (context != &primary_context) return invalid_context;
    context_stack.push_back(context);
    return success;
}

int cuCtxPopCurrent_v2(void** context) {
    *context = context_stack.back();
    context_stack.pop_back();
    return success;
}

int cuMemHostRegister_v2(void* memory, std::size_t length, unsigned flags) {
    if (flags != 3) return invalid_value;
    if (!has_memory) return out_of_memory;
    if (would_invalidate_capture()) return capture_unsupported;
    const std::lock_guard guard(pages_lock);
    pages[reinterpret_cast<std::uintptr_t>(memory)] = length;
    return get_context_status();
}

int cuMemHostGetDevicePointer_v2(unsigned long long* address, void* memory, unsigned) {
    *address = reinterpret_cast<std::uintptr_t>(memory) + device_offset;
    return get_context_status();
}

int cuMemHostUnregister(void* memory) {
    if (would_invalidate_capture()) return capture_unsupported;
    const std::lock_guard guard(pages_lock);
    if (!context_stack.empty()) pages.erase(reinterpret_cast<std::uintptr_t>(memory));
    return get_context_status();
}

int cuStreamCreate(void** stream, unsigned) {
    *stream = &created_stream_count;
    ++created_stream_count;
    return get_context_status();
}

int cuStreamDestroy_v2(void*) {
    --created_stream_count;
    return get_context_status();
}

int cuStreamGetCtx(void* stream, void** context) {
    *context = &primary_context;
    return stream ? success : invalid_context;  // the null stream needs a current context
}

int cuStreamIsCapturing(void* stream, int* status) {
    if (static_cast<Stream*>(stream)->has_implicit_capture) return implicit_capture;
    *status = static_cast<Stream*>(stream)->is_capturing ? 1 : 0;
    return get_context_status();
}

int cuStreamQuery(void* stream) {
    for (; blocks_queries; has_blocked_query = true)
        std::this_thread::sleep_for(std::chrono::microseconds(100));
    return stream == &created_stream_count ? get_context_status() : invalid_handle;
}

int cuStreamWaitValue32_v2(void* stream, unsigned long long address, std::uint32_t value,
                           unsigned flags) {
    constexpr unsigned flush = 1U << 30;
    if (flags != 0 && (flags != flush || !can_flush)) return invalid_value;
    if (flags == flush) ++flush_count;
    return enqueue(stream, [=] {
        while (static_cast<std::int32_t>(translate_device_address(address) - value) < 0)
            std::this_thread::sleep_for(std::chrono::microseconds(100));
    });
}

int cuStreamWriteValue32_v2(void* stream, unsigned long long address, std::uint32_t value,
                            unsigned flags) {
    return flags != 0 ? invalid_value
                      : enqueue(stream, [=] { translate_device_address(address) = value; });
}

int cuThreadExchangeStreamCaptureMode(int* mode) {
    std::swap(*mode, capture_mode);
    return success;
}
}
