#include "api/cuda_driver.hpp"

#include "os/error.hpp"
#include "os/shared_library.hpp"

namespace pinbell::api {

const CudaDriver& CudaDriver::load() {
    static const CudaDriver driver = [] {
        const os::SharedLibrary library("libcuda.so.1", "CUDA streams");
        CudaDriver found{};
#define LOAD(name) library.load_function(found.name, #name)
        LOAD(cuGetErrorName), LOAD(cuCtxPushCurrent_v2), LOAD(cuCtxPopCurrent_v2);
        LOAD(cuMemHostRegister_v2), LOAD(cuMemHostGetDevicePointer_v2), LOAD(cuMemHostUnregister);
        LOAD(cuStreamCreate), LOAD(cuStreamDestroy_v2), LOAD(cuStreamGetCtx), LOAD(cuStreamQuery);
        LOAD(cuStreamWaitValue32_v2), LOAD(cuStreamWriteValue32_v2);
        LOAD(cuStreamIsCapturing), LOAD(cuThreadExchangeStreamCaptureMode);
        LOAD(cuCtxGetDevice), LOAD(cuDeviceGetAttribute);
#undef LOAD
        return found;
    }();
    return driver;
}

void CudaDriver::check_result(Result result, const char* operation, int code) const {
    if (result == 0) return;
    const char* name = nullptr;
    cuGetErrorName(result, &name);
    os::throw_error(result == out_of_memory ? ENOMEM : code, "CUDA cannot {}: {} ({})", operation,
                    name ? name : "an unknown error", result);
}

}  // namespace pinbell::api
