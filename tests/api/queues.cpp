// Creating, connecting and destroying CQs and QPs.
#include <cstdlib>

#include "api/fixture.h"

namespace api {
namespace {

constexpr const char* depth_error = "use a power of two from 128 to 32768";

int create_qp(Side& side, ibv_qp_cap capabilities = {}, int type = 0) {
    const pinbell_qp_options options{sizeof options, capabilities, static_cast<ibv_qp_type>(type)};
    const int result = pinbell_create_qp(side.device, side.cq, side.cq, &options, &side.record);
    side.qp = side.record.qp_number;
    return result;
}

int connect_loopback(Side& side, const pinbell_qos* qos = nullptr) {
    return pinbell_connect(side.device, side.qp, &side.record, qos);
}

void expect_qos(const Side& side, pinbell_qos expected) {
    CHECK_EQ(side.query_qp().qos.traffic_class, expected.traffic_class);
    // Soft-RoCE accepts a service level, but does not store it.
    if (is_pinbell_device()) CHECK_EQ(side.query_qp().qos.service_level, expected.service_level);
}

TEST(depths, cq_depth_is_power_of_two_from_128_to_32768) {
    const Side side;
    pinbell_cq* cq = nullptr;
    for (const std::uint32_t depth : {0, 64, 200, 65536})
        expect_error(pinbell_create_cq(side.device, depth, &cq), EINVAL, depth_error);
    for (const std::uint32_t depth : {128, 256, 16384})
        expect_ok(pinbell_create_cq(side.device, depth, &cq));
    // Soft-RoCE's max_cqe is 32767.
    const int result = pinbell_create_cq(side.device, 32768, &cq);
    is_pinbell_device() ? CHECK_EQ(result, 0) : CHECK_NE(result, -EINVAL);
}

TEST(depths, work_queue_depth_is_power_of_two_from_128_to_32768) {
    Side side;
    for (const std::uint32_t depth : {64, 200, 65536}) {
        expect_error(create_qp(side, {.max_send_wr = depth}), EINVAL, "max_send_wr");
        expect_error(create_qp(side, {.max_recv_wr = depth}), EINVAL, depth_error);
    }
    for (const std::uint32_t depth : {128, is_pinbell_device() ? 32768 : 4096}) {
        expect_ok(create_qp(side, {.max_send_wr = depth, .max_recv_wr = depth}));
        CHECK_EQ(side.query_qp().capabilities.max_send_wr, depth);
    }
}

TEST(defaults, zero_options_select_default_capabilities_and_rc) {
    Side side;
    expect_ok(pinbell_create_qp(side.device, side.cq, side.cq, nullptr, &side.record));
    CHECK_EQ(side.record.type, IBV_QPT_RC);
    expect_ok(create_qp(side, {.max_recv_sge = 2}));
    const ibv_qp_cap capabilities = side.query_qp().capabilities;
    CHECK(capabilities.max_send_wr == 128 && capabilities.max_recv_wr == 128);
    CHECK(capabilities.max_send_sge == 16 && capabilities.max_recv_sge == 2 &&
          capabilities.max_inline_data == 64);
    CHECK_EQ(side.record.type, IBV_QPT_RC);
    expect_error(create_qp(side, {}, IBV_QPT_UD), EINVAL, "use IBV_QPT_RC, IBV_QPT_UC");
    expect_error(create_qp(side, {.max_send_sge = 17}), EINVAL, "max_send_sge is 17; use 0 to 16");
}

TEST(qos, service_level_is_at_most_7) {
    Side side;
    pinbell_qos qos{8, 0};
    expect_error(connect_loopback(side, &qos), EINVAL, "service_level is 8; use 0 to 7");
    qos.service_level = 7;
    expect_ok(connect_loopback(side, &qos));
    expect_qos(side, qos);
}

TEST(qos, traffic_class_is_multiple_of_4_up_to_255) {
    Side side;
    for (const pinbell_qos qos : {pinbell_qos{0, 2}, {0, 255}, {0, 256}})
        expect_error(connect_loopback(side, &qos), EINVAL, "use a multiple of 4 from 0 to 255");
    const pinbell_qos qos{0, 252};
    expect_ok(connect_loopback(side, &qos));
    expect_qos(side, qos);
}

TEST(qos, defaults_to_environment_or_sl_4_and_tc_132) {
    Side side;
    expect_ok(connect_loopback(side));
    expect_qos(side, {4, 132});
    setenv("PINBELL_RDMA_SL", " 03\r\n", 1);
    setenv("PINBELL_RDMA_TC", "0x60", 1);
    expect_ok(create_qp(side));
    expect_ok(connect_loopback(side));
    expect_qos(side, {3, 96});
}

TEST(retries, default_to_environment_or_count_7_and_timeout_20) {
    setenv("PINBELL_RDMA_TIMEOUT", "", 1);
    Side side;
    CHECK(side.record.retry_count == 7 && side.record.timeout == 20);
    setenv("PINBELL_RDMA_RETRY_CNT", "0", 1);
    setenv("PINBELL_RDMA_TIMEOUT", "12", 1);
    expect_ok(create_qp(side));
    CHECK(side.record.retry_count == 0 && side.record.timeout == 12);

    // With the default retry settings, IBV_WC_RETRY_EXC_ERR would take about 30 s.
    const Side unconnected;
    expect_ok(pinbell_connect(side.device, side.qp, &unconnected.record, nullptr));
    side.post_and_wait(side.make_request(IBV_WR_SEND, 0), IBV_WC_RETRY_EXC_ERR);
}

TEST(environment, invalid_value_error_names_variable) {
    const std::pair<const char*, const char*> cases[] = {{"PINBELL_RDMA_SL", "8"},
                                                         {"PINBELL_RDMA_SL", "-1"},
                                                         {"PINBELL_RDMA_TC", "130"},
                                                         {"PINBELL_RDMA_TC", "256"},
                                                         {"PINBELL_RDMA_RETRY_CNT", "8"},
                                                         {"PINBELL_RDMA_RETRY_CNT", "7x"},
                                                         {"PINBELL_RDMA_TIMEOUT", "32"},
                                                         {"PINBELL_RDMA_TIMEOUT", "1.5"},
                                                         {"PINBELL_RDMA_TIMEOUT", "4294967297"}};
    Side side;
    for (const auto& [name, value] : cases) {
        setenv(name, value, 1);
        const int result = create_qp(side);
        expect_error(result != 0 ? result : connect_loopback(side), EINVAL, name);
        unsetenv(name);
    }
}

TEST(qp_numbers, zero_returns_einval) {
    Side side;
    pinbell_qp_record peer = side.record;
    expect_error(pinbell_connect(side.device, 0, &peer, nullptr), EINVAL,
                 "qp_number is 0; use 1 to");
    expect_error(pinbell_destroy_qp(side.device, 0), EINVAL, "qp_number is 0");
    peer.qp_number = 0;
    expect_error(pinbell_connect(side.device, side.qp, &peer, nullptr), EINVAL,
                 "peer->qp_number is 0");
}

TEST(qp_numbers, unknown_number_returns_enoent) {
    Side side;
    const Side other;
    for (const std::uint32_t number : {other.qp, 0xfffffeU}) {
        expect_error(pinbell_connect(side.device, number, &side.record, nullptr), ENOENT,
                     "qp_number");
        expect_error(pinbell_destroy_qp(side.device, number), ENOENT,
                     "not a queue pair of this device");
    }
    expect_ok(pinbell_destroy_qp(side.device, side.qp));
    expect_error(side.try_post_send(side.make_request(IBV_WR_SEND, 0).get_wr()), ENOENT,
                 "qp_number");
}

TEST(connecting, accepts_record_with_only_qp_number_psn_and_gid) {
    Side one;
    const Side other;
    const auto make_minimal_record = [](const pinbell_qp_record& full) {
        return pinbell_qp_record{full.gid, full.qp_number, full.psn, 0, full.gid_index};
    };
    const pinbell_qp_record records[] = {make_minimal_record(one.record),
                                         make_minimal_record(other.record)};
    expect_ok(pinbell_connect(one.device, one.qp, &records[1], nullptr));
    expect_ok(pinbell_connect(other.device, other.qp, &records[0], nullptr));
    other.post_receive(5);
    one.post_and_wait(one.make_request(IBV_WR_SEND, 0));
    other.expect_completion(5);
    expect_error(connect_loopback(one), EINVAL, "connected already");
}

TEST(creating, failure_leaves_no_qp_or_cq_reference) {
    Side side;
    pinbell_cq* cq = nullptr;
    expect_ok(pinbell_create_cq(side.device, 128, &cq));
    setenv("PINBELL_RDMA_TIMEOUT", "never", 1);
    pinbell_qp_record record{};
    expect_error(pinbell_create_qp(side.device, cq, cq, nullptr, &record), EINVAL,
                 "PINBELL_RDMA_TIMEOUT");
    CHECK_EQ(record.qp_number, 0);
    expect_ok(pinbell_destroy_cq(cq));
}

TEST(destroying, failure_leaves_object_usable) {
    Pair pair;
    expect_error(pinbell_destroy_cq(pair.local.cq), EBUSY, "destroy their queue pairs first");
    pair.local.post_and_wait(pair.local.make_request(IBV_WR_RDMA_WRITE, 0));
}

TEST(destroying, qp_destruction_keeps_cqs_usable) {
    Side side;
    expect_ok(pinbell_destroy_qp(side.device, side.qp));
    expect_ok(create_qp(side));
    expect_ok(connect_loopback(side));
    side.remote_region = side.region;
    side.post_and_wait(side.make_request(IBV_WR_RDMA_READ, 0));
    expect_ok(pinbell_destroy_qp(side.device, side.qp));
    expect_ok(pinbell_destroy_cq(side.cq));
}

}  // namespace
}  // namespace api
