// EFAULT, EINVAL, ENOENT and EIO, and opening and closing a device.
#include <cstdlib>
#include <cstring>
#include <thread>

#include "api/fixture.h"

namespace api {
namespace {

TEST(errors, null_pointer_returns_efault_and_names_parameter) {
    Side side;
    pinbell_cq* cq = nullptr;
    ibv_wc completion{};
    expect_error(pinbell_open(settings.device, nullptr), EFAULT, "pinbell_open: device is null");
    expect_error(pinbell_close(nullptr), EFAULT, "device");
    expect_error(pinbell_query_device(side.device, nullptr), EFAULT, "info");
    expect_error(pinbell_alloc(1, nullptr), EFAULT, "memory");
    expect_error(pinbell_register(side.device, nullptr, 1, 0, &side.remote_region), EFAULT,
                 "memory");
    expect_error(pinbell_register(side.device, side.words, 1, 0, nullptr), EFAULT, "region");
    expect_error(pinbell_create_cq(nullptr, 128, &cq), EFAULT, "device");
    expect_error(pinbell_create_cq(side.device, 128, nullptr), EFAULT, "cq");
    expect_error(pinbell_poll(nullptr, 1, &completion), EFAULT, "cq");
    expect_error(pinbell_wait(side.cq, 1, nullptr, 0), EFAULT, "completions");
    expect_error(pinbell_create_qp(side.device, nullptr, side.cq, nullptr, &side.record), EFAULT,
                 "send_cq");
    expect_error(pinbell_create_qp(side.device, side.cq, nullptr, nullptr, &side.record), EFAULT,
                 "receive_cq");
    expect_error(pinbell_create_qp(side.device, side.cq, side.cq, nullptr, nullptr), EFAULT,
                 "record");
    expect_error(pinbell_connect(side.device, side.qp, nullptr, nullptr), EFAULT, "peer");
    expect_error(pinbell_dial(nullptr, secret, side.device, side.qp, nullptr, 0), EFAULT,
                 "address");
    expect_error(pinbell_dial("1", nullptr, side.device, side.qp, nullptr, 0), EFAULT, "secret");
    expect_error(pinbell_accept(nullptr, side.device, side.qp, nullptr, 0), EFAULT, "listener");
    expect_error(pinbell_stream_call(PINBELL_IMMEDIATE, nullptr, nullptr), EFAULT, "function");
    expect_error(pinbell_stream_wait(PINBELL_IMMEDIATE, side.cq, nullptr, 0), EFAULT, "completion");
    expect_error(pinbell_synchronize(nullptr, 0), EFAULT, "stream");
    expect_error(pinbell_unmap(nullptr), EFAULT, "mapping");
}

TEST(errors, invalid_value_returns_einval_and_names_range) {
    Side side;
    ibv_wc completion{};
    pinbell_qp_info unsized{};
    expect_error(pinbell_poll(side.cq, 0, &completion), EINVAL, "count is 0; use 1 or more");
    expect_error(pinbell_wait(side.cq, 1, &completion, -2), EINVAL,
                 "timeout_ms is -2; use 0 or more");
    expect_error(pinbell_query_qp(side.device, side.qp, &unsized), EINVAL,
                 "info->size is 0; set it to");
    expect_error(pinbell_register(side.device, side.words, 0, 0, &side.remote_region), EINVAL,
                 "length_bytes is 0");
    expect_error(
        pinbell_register(side.device, side.words, 8, IBV_ACCESS_ON_DEMAND, &side.remote_region),
        EINVAL, "access");
    expect_error(
        pinbell_register(side.device, side.words, 8, IBV_ACCESS_REMOTE_WRITE, &side.remote_region),
        EINVAL, "IBV_ACCESS_LOCAL_WRITE");
    expect_error(
        pinbell_register(side.device, reinterpret_cast<void*>(4096), 8, 0, &side.remote_region),
        EINVAL, "register");
}

TEST(errors, unknown_handle_returns_enoent) {
    Side side;
    Side other;
    pinbell_cq* destroyed_cq = nullptr;
    ibv_wc completion{};
    expect_ok(pinbell_create_cq(side.device, 128, &destroyed_cq));
    expect_ok(pinbell_destroy_cq(destroyed_cq));
    expect_error(pinbell_poll(destroyed_cq, 1, &completion), ENOENT,
                 "cq is not a valid completion queue");
    expect_error(pinbell_destroy_cq(destroyed_cq), ENOENT, "cq");
    expect_error(pinbell_destroy_cq(reinterpret_cast<pinbell_cq*>(side.device)), ENOENT, "cq");
    expect_error(pinbell_close(reinterpret_cast<pinbell_device*>(&completion)), ENOENT, "device");
    expect_error(pinbell_create_qp(side.device, other.cq, side.cq, nullptr, &side.record), ENOENT,
                 "another device");
    expect_error(pinbell_free(&completion), ENOENT, "pinbell_alloc");
    expect_ok(pinbell_deregister(side.device, side.region.lkey));
    expect_error(pinbell_deregister(side.device, side.region.lkey), ENOENT, "lkey");
}

TEST(errors, unreachable_peer_returns_eio) {
    Side side;
    pinbell_qp_record unreachable_peer = side.record;
    unreachable_peer.lid ^= 1;
    unreachable_peer.gid = {.raw = {0x20, 0x01, 0x0d, 0xb8, 1}};  // reserved for documentation
    expect_error(pinbell_connect(side.device, side.qp, &unreachable_peer, nullptr), EIO,
                 "cannot reach the peer");
    expect_ok(pinbell_connect(side.device, side.qp, &side.record, nullptr));
}

TEST(errors, inactive_port_returns_eio) {
    skip_unless_pinbell("only pinbell0 can inject a port error");
    setenv("PINBELL_INJECT", "port_err@0", 1);
    pinbell_device* device = nullptr;
    expect_error(pinbell_open(settings.device, &device), EIO, "port 1 of pinbell0 is down");
}

TEST(errors, last_error_is_thread_local) {
    expect_error(pinbell_close(nullptr), EFAULT, "pinbell_close");
    std::thread([] { expect_error(pinbell_unmap(nullptr), EFAULT, "pinbell_unmap"); }).join();
    expect_error(-EFAULT, EFAULT, "pinbell_close");
}

TEST(errors, inherited_handles_are_invalid_after_fork) {
    Pair pair;
    harness::Peer([&](harness::PeerSocket&) {
        expect_error(pinbell_close(pair.local.device), ENOENT, "fork");
        expect_error(pinbell_destroy_cq(pair.local.cq), ENOENT, "fork");
        const Side own;
    }).join();
    pair.local.post_and_wait(pair.local.make_request(IBV_WR_RDMA_WRITE, 0));
}

TEST(errors, larger_struct_is_accepted_if_unknown_fields_are_zero) {
    Side side;
    struct {
        pinbell_qp_options known;
        std::uint64_t added;
    } extended{{sizeof extended}, 0};
    expect_ok(pinbell_create_qp(side.device, side.cq, side.cq, &extended.known, &side.record));
    extended.added = 1;
    expect_error(pinbell_create_qp(side.device, side.cq, side.cq, &extended.known, &side.record),
                 EINVAL, "has non-zero fields beyond");
}

pinbell_device_info open_and_query(const char* name) {
    pinbell_device* device = nullptr;
    pinbell_device_info info{sizeof info};
    expect_ok(pinbell_open(name, &device));
    expect_ok(pinbell_query_device(device, &info));
    expect_ok(pinbell_close(device));
    return info;
}

TEST(open_device, defaults_to_pinbell_device_variable_or_pinbell0) {
    unsetenv("PINBELL_DEVICE");
    CHECK(std::strcmp(open_and_query(nullptr).name, "pinbell0") == 0);
    setenv("PINBELL_DEVICE", settings.device, 1);
    CHECK(std::strcmp(open_and_query("").name, settings.device) == 0);
}

TEST(open_device, parses_port_and_gid_index) {
    const std::string name = settings.device;
    const pinbell_device_info info = open_and_query((name + ":1:0").c_str());
    CHECK(info.port == 1 && info.gid_index == 0 && info.max_message_bytes >= 1 << 20);
    pinbell_device* device = nullptr;
    expect_error(pinbell_open((name + ":9").c_str(), &device), EINVAL,
                 "the port in name is 9; use 1 to");
    expect_error(pinbell_open((name + ":one").c_str(), &device), EINVAL, "the port in name");
    expect_error(pinbell_open((name + "::200").c_str(), &device), EINVAL, "no GID at index 200");
}

TEST(open_device, unknown_name_error_lists_devices) {
    pinbell_device* device = nullptr;
    expect_error(pinbell_open("no\x1bsuch", &device), ENOENT, settings.device);
    CHECK(std::strchr(pinbell_last_error(), '\x1b') == nullptr);
}

TEST(close_device, destroys_remaining_objects) {
    {
        const Side first;
    }  // opens the descriptors that stay open until exit
    const std::size_t before = count_descriptors();
    pinbell_cq* cq = Side().cq;
    CHECK_EQ(count_descriptors(), before);
    expect_error(pinbell_destroy_cq(cq), ENOENT, "cq");
}

}  // namespace
}  // namespace api
