// A program runs out of descriptors, memory, inodes or locked memory, at each step in turn.
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <functional>
#include <string>

#include "harness/heap_hooks.h"
#include "stress/warning_capture.h"
#include "verbs/fixture/endpoint.h"
#include "verbs/fixture/resource_usage.h"

namespace sanity {
namespace {

using harness::FailureMode;

constexpr EndpointConfig short_timeout_config{.timeout = 12, .retry_count = 2};
constexpr std::size_t buffer_bytes = 64 * kib;

// A program that handles any failure by destroying the objects that it has created. It makes no
// heap allocation of its own.
class Program {
public:
    Program(RemoteEndpoint& remote, ibv_qp_type type) : remote_(remote), type_(type) {
        int count = 0;
        for (ibv_device** next = devices_ = CHECK_OK(ibv_get_device_list(&count)); count-- != 0;
             ++next)
            if (std::string_view(ibv_get_device_name(*next)) == settings.device) device_ = *next;
        const int file =
            settings.memory == MemoryKind::memfd ? create_sealed_memfd(buffer_bytes) : -1;
        memory_ =
            make_span(CHECK_OK(mmap(nullptr, buffer_bytes, PROT_READ | PROT_WRITE,
                                    file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, file, 0)),
                      buffer_bytes);
    }
    ~Program() { ibv_free_device_list(devices_); }
    Program(const Program&) = delete;
    Program& operator=(const Program&) = delete;

    // Returns 0, the errno of the failed call, or -1 for an error completion.
    int run() {
        errno = 0;
        if (!create_resources()) return errno;
        if (const int error = connect()) return error;
        return run_transfers() ? 0 : -1;
    }

    // Returns false if a call fails, which must leave its object valid for a later attempt.
    bool tear_down() {
        return destroy_object(qp_.raw, ibv_destroy_qp) && destroy_object(ah_, ibv_destroy_ah) &&
               destroy_object(memory_.mr, ibv_dereg_mr) &&
               destroy_object(cq_.raw, ibv_destroy_cq) &&
               destroy_object(channel_, ibv_destroy_comp_channel) &&
               destroy_object(pd_, ibv_dealloc_pd) && destroy_object(context_, ibv_close_device);
    }

private:
    template <class Object>
    static bool destroy_object(Object*& object, int (*destroy)(Object*)) {
        if (object != nullptr && destroy(object) == 0) object = nullptr;
        return object == nullptr;
    }

    bool create_resources() {
        if ((context_ = ibv_open_device(device_)) == nullptr) return false;
        if ((pd_ = ibv_alloc_pd(context_)) == nullptr) return false;
        if ((channel_ = ibv_create_comp_channel(context_)) == nullptr) return false;
        if ((cq_.raw = ibv_create_cq(context_, 16, nullptr, channel_, 0)) == nullptr) return false;
        if ((memory_.mr = ibv_reg_mr(pd_, memory_.bytes, memory_.size, all_access)) == nullptr)
            return false;
        memory_ = memory_.with_key(memory_.mr->lkey);
        qp_.config.type = type_;
        ibv_qp_init_attr attributes = make_qp_init_attr(cq_, cq_, qp_.config);
        if ((qp_.raw = ibv_create_qp(pd_, &attributes)) == nullptr) return false;
        qp_.address = remote_.qp.address;
        qp_.address.qp_number = qp_.raw->qp_num;
        ibv_ah_attr ah_attr = make_ah_attr(remote_.qp.address);
        return (ah_ = ibv_create_ah(pd_, &ah_attr)) != nullptr;
    }

    int connect() {
        remote_.connect(qp_.address);
        remote_.post_recv(remote_.memory);
        for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
            if (const int error = qp_.try_modify(qp_.make_transition(state, remote_.qp.address)))
                return error;
        }
        return 0;
    }

    bool try_request(const WorkRequest& request) {
        cq_.arm();
        qp_.post(request);
        return cq_.wait_for_completion().status == IBV_WC_SUCCESS;
    }

    bool run_transfers() {
        const Span remote_range = remote_.memory;
        memory_.fill_pattern(1);
        if (type_ == IBV_QPT_UD)  // a datagram may be dropped
            return try_request(
                make_send(memory_.first(100))
                    .set_destination({ah_, remote_.qp.address.qp_number, remote_.qp.address.qkey}));
        if (!try_request(make_send(memory_))) return false;
        remote_.expect_completion();
        remote_.expect_pattern(remote_range, 1);
        remote_.fill_pattern(remote_range, 2);
        if (!try_request(make_rdma_read(memory_, remote_range))) return false;
        memory_.expect_pattern(2);
        remote_.fill_pattern(remote_range, 3);
        const ibv_wc_status status =
            remote_.run_task([remote_range, local_range = memory_](Endpoint& endpoint) {
                endpoint.qp.post(make_rdma_write(remote_range, local_range));
                return endpoint.cq.wait_for_completion().status;
            });
        if (status == IBV_WC_SUCCESS) memory_.expect_pattern(3);
        return status == IBV_WC_SUCCESS;
    }

    RemoteEndpoint& remote_;
    ibv_qp_type type_;
    ibv_device** devices_ = nullptr;
    ibv_device* device_ = nullptr;
    ibv_context* context_ = nullptr;
    ibv_pd* pd_ = nullptr;
    ibv_comp_channel* channel_ = nullptr;
    ibv_ah* ah_ = nullptr;
    Cq cq_;
    Qp qp_{.config = short_timeout_config};
    Span memory_;
};

struct ResourceLimit {
    std::function<void(int step)> impose;
    std::function<bool()> lift;  // returns true if a later step could still fail
    int error;
    const char* expected_hint;  // expected in the log; null if logging may fail too
};

// Returns how many runs failed.
int run_with_limit(ibv_qp_type type, const ResourceLimit& limit) {
    skip_unless_pinbell("it checks pinbell's own messages");
    int failure_count = 0;
    for (int step = 1, should_continue = 1; should_continue != 0; ++step) {
        harness::Peer trial([&](harness::PeerSocket& test) {
            const ScopedTrace trace("at step %d", step);
            EndpointConfig config = short_timeout_config;
            config.type = type;
            RemoteEndpoint remote(config);
            const WarningCapture warnings;
            Program program(remote, type);
            const ResourceUsage before;

            limit.impose(step);
            const int error = program.run();
            program.tear_down();
            test.send(limit.lift() || error != 0 ? 1 : 0);
            CHECK(program.tear_down());
            if (error > 0) CHECK_EQ(error, limit.error);
            if (error != 0 && limit.expected_hint != nullptr)
                warnings.expect_warning(limit.expected_hint);
            expect_usage_at_most(before);

            remote.set_state(IBV_QPS_RESET);
            CHECK_EQ(program.run(), 0);
            CHECK(program.tear_down());
            test.send(error);
        });
        should_continue = trial.receive<int>();
        failure_count += trial.receive<int>() != 0 ? 1 : 0;
    }
    return failure_count;
}

// `get_limit(step)` returns the soft limit for that step.
ResourceLimit make_rlimit(int resource, const std::function<rlim_t(int)>& get_limit, int error,
                          const char* expected_hint) {
    rlimit original{};
    CHECK_OK(getrlimit(resource, &original));
    return {[=](int step) {
                const rlimit low{get_limit(step), original.rlim_max};
                CHECK_OK(setrlimit(resource, &low));
            },
            [=] { return setrlimit(resource, &original) != 0; }, error, expected_hint};
}

TEST(exhaustion, descriptor_limit_fails_with_hint_and_no_leak) {
    const auto get_descriptor_limit = [](int step) { return ResourceUsage().fd_count + step - 2; };
    CHECK_LE(10, run_with_limit(IBV_QPT_RC, make_rlimit(RLIMIT_NOFILE, get_descriptor_limit, EMFILE,
                                                        "ulimit -n")));
    CHECK_LE(10, run_with_limit(IBV_QPT_UD, make_rlimit(RLIMIT_NOFILE, get_descriptor_limit, EMFILE,
                                                        "ulimit -n")));
}

TEST(exhaustion, address_space_limit_fails_with_hint_and_no_leak) {
    const auto get_address_space_limit = [](int step) {
        rlim_t pages = 0;
        std::ifstream("/proc/self/statm") >> pages;
        return pages * getpagesize() + step * 128 * mib;
    };
    CHECK_LE(10, run_with_limit(IBV_QPT_RC, make_rlimit(RLIMIT_AS, get_address_space_limit, ENOMEM,
                                                        "ulimit -v")));
}

TEST(exhaustion, each_allocation_failure_is_handled_without_leak) {
    for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UD}) {
        for (const FailureMode mode : {FailureMode::once_anywhere, FailureMode::persistent}) {
            const ScopedTrace trace("type %d, mode %d", type, static_cast<int>(mode));
            CHECK_LE(10, run_with_limit(type, {[=](int step) {
                                                   harness::inject_allocation_failure(step, mode);
                                               },
                                               harness::stop_failing_allocations, ENOMEM}));
        }
    }
}

TEST(exhaustion, memlock_limit_falls_back_and_logs_hint) {
    skip_unless_pinbell("other devices need locked memory");
    if (access("/dev/pinbell", F_OK) != 0) harness::skip_test("only the module locks memory");
    CHECK_OK(setenv("PINBELL_MODULE", "auto", 1));
    if (geteuid() == 0) {
        CHECK_OK(unshare(CLONE_NEWUSER));  // drops root's exemption from the limit
        std::ofstream("/proc/self/uid_map") << "0 0 1";
    }
    const rlimit none{};
    CHECK_OK(setrlimit(RLIMIT_MEMLOCK, &none));
    settings.memory = MemoryKind::ordinary;
    const WarningCapture warnings;
    CHECK_OK(setenv("PINBELL_LOG", "info", 1));
    auto [remote, local] = EndpointPair();
    expect_traffic_succeeds(local, remote);
    warnings.expect_warning("ulimit -l");
}

// PINBELL_DIR holds only sockets and empty files, so it needs inodes but no blocks.
TEST(exhaustion, full_socket_directory_works_or_fails_with_hint) {
    skip_unless_pinbell("other devices do not use PINBELL_DIR");
    const std::string user = std::to_string(geteuid());
    const std::string group = std::to_string(getegid());
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) harness::skip_test("user namespaces are off");
    std::ofstream("/proc/self/setgroups") << "deny";
    std::ofstream("/proc/self/uid_map") << user << ' ' << user << " 1";
    std::ofstream("/proc/self/gid_map") << group << ' ' << group << " 1";
    CHECK_OK(unsetenv("PINBELL_DIR"));
    if (mount("full", "/dev/shm", "tmpfs", 0, "size=4k,nr_inodes=6") != 0)
        harness::skip_test("user namespaces may not mount");
    std::ofstream("/dev/shm/filler") << std::string(getpagesize(), 'a');
    const WarningCapture warnings;
    auto [remote, local] = EndpointPair();
    expect_traffic_succeeds(local, remote);
    harness::Peer([](harness::PeerSocket&) {
        int count = 0;
        CHECK_FAILS(ibv_open_device(ibv_get_device_list(&count)[0]), ENOSPC);
        _exit(0);
    }).join();
    warnings.expect_warning("set PINBELL_DIR");
}

}  // namespace
}  // namespace sanity
