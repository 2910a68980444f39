// A stub libcuda.so.1 whose streams are threads. It validates contexts and device addresses.
#pragma once

#include <functional>

extern "C" {

void* cuda_stub_create_stream();
void cuda_stub_launch_kernel(void* stream, std::function<void()> kernel);
void cuda_stub_set_capturing(void* stream, bool is_capturing);
// The stream then behaves like the null stream while a blocking stream is being captured.
void cuda_stub_set_implicit_capture(void* stream);
void cuda_stub_inject_out_of_memory();
// Sets CU_DEVICE_ATTRIBUTE_CAN_FLUSH_REMOTE_WRITES.
void cuda_stub_enable_remote_write_flush();
int cuda_stub_count_flushes();
// Simulates a sticky error: no further kernel runs, and every call fails.
void cuda_stub_inject_illegal_address();
// Simulates another thread waiting for the GPU in cuMemFree(), which blocks cuStreamQuery().
void cuda_stub_block_queries(bool is_blocking);
bool cuda_stub_has_blocked_query();
int cuda_stub_count_resources();
}
