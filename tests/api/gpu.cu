// CUDA streams on a real GPU: a kernel fills a buffer, the post follows it on its stream, and the
// peer, another process, verifies the data and replies; a second kernel must then see the reply.
#include <cuda_runtime.h>
#include <sys/wait.h>
#include <unistd.h>
#include <pinbell/pinbell.hpp>

#include <cstdio>

namespace {

constexpr const char* secret = "a test";
constexpr unsigned word_count = 1 << 20;
constexpr unsigned reply_index = word_count;
constexpr size_t buffer_bytes = (word_count + 1) * sizeof(unsigned);
constexpr unsigned rounds = 20;
constexpr int timeout_ms = 60'000;

void require(bool condition, const char* message) {
    if (!condition) throw std::runtime_error(message);
}

void check_cuda(cudaError_t result) {
    require(result == cudaSuccess, cudaGetErrorString(result));
}

__host__ __device__ unsigned get_pattern(unsigned round, unsigned index) {
    return index * 2654435761U + round;
}

// Delays first, so that a post that did not wait for this kernel would send stale data.
__global__ void fill(unsigned* words, unsigned round) {
    for (const long long start = clock64(); clock64() - start < 2'000'000;) continue;
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < word_count;
         i += gridDim.x * blockDim.x)
        words[i] = get_pattern(round, i);
}

__global__ void count_reply(const volatile unsigned* words, unsigned round, unsigned* match_count) {
    if (words[reply_index] == round) ++*match_count;
}

struct Endpoint {
    void receive(unsigned index, unsigned count, const pinbell::Stream& stream = {}) const {
        ibv_sge sge = region.sge(index * sizeof(unsigned), count * sizeof(unsigned));
        ibv_recv_wr request{0, nullptr, &sge, 1};
        require(qp.post(request, stream), "the receive queue is full");
    }

    void send(unsigned index, unsigned count, const pinbell::Stream& stream = {}) const {
        ibv_sge bytes = region.sge(index * sizeof(unsigned), count * sizeof(unsigned));
        ibv_send_wr request{0, nullptr, &bytes, 1, IBV_WR_SEND};
        require(qp.post(request, stream), "the send queue is full");
    }

    pinbell::Device device;
    pinbell::Memory memory{buffer_bytes};
    pinbell::Region region{device, memory.get(), buffer_bytes, IBV_ACCESS_LOCAL_WRITE};
    pinbell::CompletionQueue cq{device, 128};
    pinbell::QueuePair qp{device, cq, cq};
    unsigned* words = static_cast<unsigned*>(memory.get());
};

void run_peer(const std::string& address) {
    const Endpoint endpoint;
    endpoint.qp.dial(address.c_str(), secret, nullptr, timeout_ms);
    ibv_wc completion{};
    for (unsigned round = 1; round <= rounds; ++round) {
        endpoint.receive(0, word_count);
        require(endpoint.cq.wait(1, &completion, timeout_ms) == 1 &&
                    completion.status == IBV_WC_SUCCESS,
                "the receive timed out or failed");
        for (unsigned i = 0; i < word_count; ++i)
            require(endpoint.words[i] == get_pattern(round, i),
                    "the received data does not match the pattern");
        endpoint.words[reply_index] = round;
        endpoint.send(reply_index, 1);
    }
}

void run_gpu_side(const pinbell::Listener& listener) {
    const Endpoint endpoint;
    unsigned* words = nullptr;
    unsigned* match_count = nullptr;
    cudaStream_t cuda_stream = nullptr;
    cudaFuncAttributes attributes{};
    check_cuda(cudaHostRegister(endpoint.words, buffer_bytes, cudaHostRegisterMapped));
    check_cuda(cudaHostGetDevicePointer(&words, endpoint.words, 0));
    check_cuda(cudaMallocHost(&match_count, sizeof *match_count));
    check_cuda(cudaStreamCreate(&cuda_stream));
    // Loading a kernel at its first launch can wait for the stream.
    check_cuda(cudaFuncGetAttributes(&attributes, count_reply));
    *match_count = 0;
    endpoint.qp.accept(listener, nullptr, timeout_ms);

    ibv_wc completions[rounds] = {};
    const auto stream = pinbell::Stream::cuda(cuda_stream);
    for (unsigned round = 1; round <= rounds; ++round) {
        fill<<<64, 256, 0, cuda_stream>>>(words, round);
        endpoint.receive(reply_index, 1, stream);
        endpoint.send(0, word_count, stream);
        stream.wait(endpoint.cq, completions[round - 1], timeout_ms);
        count_reply<<<1, 1, 0, cuda_stream>>>(words, round, match_count);
    }
    check_cuda(cudaStreamSynchronize(cuda_stream));
    require(stream.synchronize(timeout_ms) && *match_count == rounds,
            "a kernel ran before its reply arrived");

    void* on_device = nullptr;
    pinbell_region region{};
    check_cuda(cudaMalloc(&on_device, 4096));
    require(pinbell_register(endpoint.device.get(), on_device, 4096, 0, &region) == -EINVAL,
            "pinbell_register of a device pointer did not return EINVAL");
}

}  // namespace

int main() try {
    const pinbell::Listener listener(nullptr, secret);
    const std::string address = listener.address();
    const pid_t peer = fork();
    require(peer >= 0, "cannot fork");
    if (peer == 0) {
        run_peer(address);
        return 0;
    }
    run_gpu_side(listener);
    int status = 0;
    require(waitpid(peer, &status, 0) == peer && status == 0, "the peer failed");
    std::puts("passed");
} catch (const std::exception& error) {
    std::fprintf(stderr, "failed: %s\n", error.what());
    return 1;
}
