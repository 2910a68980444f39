// The native API's overhead per post, and the latency of a post on a host stream.
#include <pinbell/pinbell.hpp>

#include <atomic>
#include <cstdlib>

#include "bench/samples.h"

namespace bench {
namespace {

constexpr int batch_size = 64;

/// A queue pair that is connected to itself, and an 8-byte write for it.
struct Loopback {
    Loopback() {
        qp.connect(qp.record());
        write.wr.rdma = {region.record().address + 64, region.record().rkey};
    }

    void reap() const {
        ibv_wc completion;
        while (cq.poll(1, &completion) == 0) continue;
        if (completion.status != IBV_WC_SUCCESS) std::abort();
    }

    pinbell::Device device;
    pinbell::Memory memory{4096};
    pinbell::Region region{device, memory.get(), 4096, all_access};
    pinbell::CompletionQueue cq{device, 128};
    pinbell::QueuePair qp{device, cq, cq};
    ibv_sge word = region.sge(0, 8);
    ibv_send_wr write{.sg_list = &word,
                      .num_sge = 1,
                      .opcode = IBV_WR_RDMA_WRITE,
                      .send_flags = IBV_SEND_SIGNALED};
};

/// The last request of each batch is signaled.
template <class Post, class Reap>
double measure_ns_per_post(ibv_send_wr& request, Post&& post, Reap&& reap) {
    constexpr int batches = 200;
    const auto start = Clock::now();
    for (int i = 1; i <= batches * batch_size; ++i) {
        request.send_flags = i % batch_size == 0 ? IBV_SEND_SIGNALED : 0;
        if (post() != 0) std::abort();
        if (i % batch_size == 0) reap();
    }
    return get_elapsed_ns(start) / (batches * batch_size);
}

TEST(api, immediate_post) {
    Loopback loopback;
    Endpoint verbs;
    verbs.qp.connect(verbs.qp.address);
    WorkRequest plain = make_rdma_write(verbs.memory.get_word(), verbs.memory.get_word(8));
    ibv_send_wr* const request = plain.get_send_wr();
    const auto id = loopback.qp.get();
    ibv_send_wr* bad = nullptr;
    for (int round = 0; round < 201; ++round) {
        const double baseline_ns = measure_ns_per_post(
            *request, [&] { return ibv_post_send(verbs.qp.raw, request, &bad); },
            [&] { verbs.cq.expect_completion(); });
        const double native_ns = measure_ns_per_post(
            loopback.write,
            [&] {
                return pinbell_post_send(id.first, id.second, &loopback.write, PINBELL_IMMEDIATE,
                                         &bad);
            },
            [&] { loopback.reap(); });
        print_sample("immediate post", "ns", native_ns, "ibv_post_send", baseline_ns);
    }
}

// From the end of the earlier callback to the start of the next, with the whole transfer between.
TEST(api, post_after_callback) {
    Loopback loopback;
    const auto stream = pinbell::Stream::host();
    for (int round = 0; round < 501; ++round) {
        std::atomic<bool> is_queued{false};
        Clock::time_point start;
        stream.call([&] {
            while (!is_queued) continue;
            start = Clock::now();
        });
        CHECK(loopback.qp.post(loopback.write, stream));
        double elapsed_ns = 0;
        stream.call([&] { elapsed_ns = get_elapsed_ns(start); });
        is_queued = true;
        stream.synchronize();
        loopback.reap();
        print_sample("post behind a callback, to its end", "ns", elapsed_ns);
    }
}

TEST(api, post_on_idle_stream) {
    Loopback loopback;
    const auto stream = pinbell::Stream::host();
    for (int round = 0; round < 501; ++round) {
        const auto start = Clock::now();
        CHECK(loopback.qp.post(loopback.write, stream));
        loopback.reap();
        print_sample("post on an idle stream, to its completion", "ns", get_elapsed_ns(start));
    }
}

}  // namespace
}  // namespace bench
