// The time of each control-path verb in a process with many objects, beside one with few.
#include <arpa/inet.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <functional>

#include "bench/samples.h"

namespace bench {
namespace {

using Step = std::function<void(EndpointPair&)>;

/// Two processes call `add_object` `few_count` and `many_count` times, and then take turns to time
/// `operation`.
void compare_counts(const std::string& title, int few_count, int many_count, const Step& add_object,
                    const Step& operation) {
    const auto start_process = [&](int object_count) {
        return harness::Peer([&](harness::PeerSocket& parent) {
            constexpr int repetitions = 20;
            rlimit limit{};
            CHECK_OK(getrlimit(RLIMIT_NOFILE, &limit));
            limit.rlim_cur = limit.rlim_max;
            CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
            EndpointPair pair({.has_channel = true});
            for (int i = 0; i < object_count; ++i) add_object(pair);
            while (parent.receive<bool>()) {
                operation(pair);
                parent.send(measure_ns([&] {
                                for (int i = 0; i < repetitions; ++i) operation(pair);
                            }) /
                            repetitions / 1000);
            }
        });
    };
    harness::Peer few = start_process(few_count);
    harness::Peer many = start_process(many_count);
    const auto measure_us = [](harness::Peer& process) {
        process.send(true);
        return process.receive<double>();
    };
    measure_us(few), measure_us(many);  // waits for their set-up
    for (int round = 0; round < 15; ++round)
        print_sample("control path: " + title, "us", measure_us(many), "few", measure_us(few));
    few.send(false), many.send(false);
}

/// For a verb that creates one object, and returns it for Device::destroy().
void compare_creation(const std::string& title, int many_count,
                      const std::function<const void*(EndpointPair&)>& create) {
    compare_counts(title + ", " + std::to_string(many_count) + " against a tenth", many_count / 10,
                   many_count, create,
                   [&](EndpointPair& pair) { pair.local.destroy(create(pair)); });
}

Step make_page_registration(void* page) {
    return [page](EndpointPair& pair) {
        ibv_mr* mr = ibv_reg_mr(pair.local.pd, page, 4 * kib, IBV_ACCESS_LOCAL_WRITE);
        CHECK(mr != nullptr && ibv_dereg_mr(mr) == 0);
    };
}

void* map_page(int protection, int flags, int file = -1) {
    return CHECK_OK(mmap(nullptr, 4 * kib, protection, flags, file, 0));
}

TEST(control_path, registration) {
    constexpr int read_write = PROT_READ | PROT_WRITE;
    const int memfd = CHECK_OK(memfd_create("bench", MFD_ALLOW_SEALING));
    CHECK_OK(ftruncate(memfd, 4 * kib));
    CHECK_OK(fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK));
    // Alternating protections keep the mappings, which lie below the page, from merging.
    const Step add_mapping = [count = 0](EndpointPair&) mutable {
        map_page(++count % 2 == 0 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS);
    };
    const Step add_descriptor = [](EndpointPair&) { CHECK_OK(open("/dev/null", O_RDONLY)); };
    for (const auto& [kind, page] :
         {std::pair("private", map_page(read_write, MAP_PRIVATE | MAP_ANONYMOUS)),
          {"shared", map_page(read_write, MAP_SHARED | MAP_ANONYMOUS)},
          {"memfd", map_page(read_write, MAP_SHARED, memfd)}}) {
        const std::string title = std::string("ibv_reg_mr of a ") + kind + " page, ";
        compare_counts(title + "30,000 mappings", 0, 30'000, add_mapping,
                       make_page_registration(page));
        compare_counts(title + "10,000 descriptors", 0, 10'000, add_descriptor,
                       make_page_registration(page));
    }
}

TEST(control_path, objects) {
    compare_creation("PD", 10'000, [](EndpointPair& pair) { return pair.local.create_pd(); });
    compare_creation("MR", 100'000, [](EndpointPair& pair) {
        return pair.local.register_memory(pair.local.memory).mr;
    });
    compare_creation("MW", 10'000, [](EndpointPair& pair) {
        return pair.local.create_window(IBV_MW_TYPE_2).raw;
    });
    compare_creation("CQ", 10'000, [](EndpointPair& pair) {
        return pair.local.create_cq(16, pair.local.cq.raw->channel).raw;
    });
    compare_creation("SRQ", 10'000,
                     [](EndpointPair& pair) { return pair.local.create_srq(16).raw; });
    const auto create_connected_qp = [](EndpointPair& pair) {
        const Qp qp = pair.local.create_qp(pair.local.cq);
        qp.connect(pair.remote.qp.address);
        return qp.raw;
    };
    compare_creation("connected QP", 10'000, create_connected_qp);
    compare_counts(
        "ibv_dereg_mr, 10000 QPs against a tenth", 1000, 10'000, create_connected_qp,
        [](EndpointPair& pair) { make_page_registration(pair.local.memory.bytes)(pair); });
}

TEST(control_path, address_resolution) {
    std::string directory = std::filesystem::temp_directory_path() / "pinbell-bench-XXXXXX";
    CHECK(mkdtemp(directory.data()) != nullptr);
    rdma_event_channel* channel = nullptr;
    const auto resolve_address = [&](EndpointPair&) {
        if (!channel) channel = rdma_create_event_channel();
        sockaddr_in address{AF_INET, htons(7475), {htonl(INADDR_LOOPBACK)}};
        rdma_cm_id* id = nullptr;
        rdma_cm_event* event = nullptr;
        CHECK_OK(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP));
        CHECK_OK(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&address), 1000));
        CHECK_OK(rdma_get_cm_event(channel, &event));
        rdma_ack_cm_event(event);
    };
    // Ids slow down every process of a PINBELL_DIR, so the two processes have one each.
    const auto add_id = [&](EndpointPair& pair) {
        if (!channel)
            setenv("PINBELL_DIR", (directory + "/" + std::to_string(getpid())).c_str(), 1);
        resolve_address(pair);
    };
    compare_counts("rdma_resolve_addr, 10,000 ids against 100", 100, 10'000, add_id,
                   resolve_address);
    std::filesystem::remove_all(directory);
}

}  // namespace
}  // namespace bench
