// The CUDA driver functions that streams use. They are declared here and loaded on first use, so
// that neither building nor running requires CUDA.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pinbell::api {

struct CudaDriver {
    using Result = int;
    using Context = void*;
    using Stream = void*;
    using Address = unsigned long long;

    static constexpr Result out_of_memory = 2;
    static constexpr Result not_ready = 600;
    static constexpr Result implicit_capture = 906;
    static constexpr unsigned portable_and_mapped = 0x1 | 0x2;
    static constexpr unsigned non_blocking = 0x1;
    static constexpr unsigned wait_value_geq = 0x0;  // compares cyclically
    static constexpr unsigned wait_value_flush = 1U << 30;
    static constexpr int can_flush_remote_writes = 98;  // a CUdevice_attribute
    static constexpr int relaxed_capture = 2;
    static constexpr uintptr_t per_thread_stream = 0x2;

    static const CudaDriver& load();
    /// Throws `code`, or ENOMEM for out_of_memory, unless `result` is success.
    void check_result(Result result, const char* operation, int code) const;

    Result (*cuGetErrorName)(Result, const char**);
    Result (*cuCtxGetDevice)(int*);
    Result (*cuCtxPushCurrent_v2)(Context);
    Result (*cuCtxPopCurrent_v2)(Context*);
    Result (*cuDeviceGetAttribute)(int*, int, int);
    Result (*cuMemHostRegister_v2)(void*, size_t, unsigned);
    Result (*cuMemHostGetDevicePointer_v2)(Address*, void*, unsigned);
    Result (*cuMemHostUnregister)(void*);
    Result (*cuStreamCreate)(Stream*, unsigned);
    Result (*cuStreamDestroy_v2)(Stream);
    Result (*cuStreamGetCtx)(Stream, Context*);
    Result (*cuStreamIsCapturing)(Stream, int*);
    Result (*cuStreamQuery)(Stream);
    Result (*cuStreamWaitValue32_v2)(Stream, Address, uint32_t, unsigned);
    Result (*cuStreamWriteValue32_v2)(Stream, Address, uint32_t, unsigned);
    Result (*cuThreadExchangeStreamCaptureMode)(int*);
};

}  // namespace pinbell::api
