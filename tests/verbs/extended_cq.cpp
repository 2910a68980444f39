// The ibv_cq_ex polling API, and completion timestamps.
#include <ctime>

#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

constexpr std::uint64_t timestamp_flags =
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

constexpr const char* implicit_end_poll_reason =
    "Soft-RoCE ends the poll implicitly when the CQ is empty";

// An endpoint that uses an extended CQ.
struct ExtendedCqEndpoint : Endpoint {
    explicit ExtendedCqEndpoint(RemoteEndpoint& remote,
                                std::uint64_t fields = IBV_WC_STANDARD_FLAGS) {
        ibv_cq_init_attr_ex attributes{
            .cqe = 63, .cq_context = this, .channel = create_channel(), .wc_flags = fields};
        queue = CHECK_OK(ibv_create_cq_ex(context, &attributes));
        cq = {adopt<ibv_destroy_cq>(ibv_cq_ex_to_cq(queue))};
        qp = create_qp(cq, remote.qp.config);
        connect(*this, remote);
    }

    [[nodiscard]] int try_start_poll() const {
        ibv_poll_cq_attr attributes{};
        return ibv_start_poll(queue, &attributes);
    }

    // Waits for a CQE, and returns `read(queue)`, called between ibv_start_poll() and
    // ibv_end_poll().
    template <class Read>
    auto poll_and_read(Read read) const {
        CHECK(wait_until([this] { return try_start_poll() == 0; }));
        const auto result = read(queue);
        ibv_end_poll(queue);
        return result;
    }

    ibv_cq_ex* queue;
};

ibv_wc read_standard_fields(ibv_cq_ex* queue) {
    return {.wr_id = queue->wr_id,
            .status = queue->status,
            .opcode = ibv_wc_read_opcode(queue),
            .byte_len = ibv_wc_read_byte_len(queue),
            .imm_data = ibv_wc_read_imm_data(queue),
            .qp_num = ibv_wc_read_qp_num(queue),
            .src_qp = ibv_wc_read_src_qp(queue),
            .wc_flags = ibv_wc_read_wc_flags(queue),
            .slid = static_cast<std::uint16_t>(ibv_wc_read_slid(queue)),
            .sl = ibv_wc_read_sl(queue),
            .dlid_path_bits = ibv_wc_read_dlid_path_bits(queue)};
}

std::uint64_t to_nanoseconds(const timespec& time) {
    return time.tv_sec * 1'000'000'000ULL + time.tv_nsec;
}

std::uint64_t get_time_ns(clockid_t clock) {
    timespec now{};
    CHECK_OK(clock_gettime(clock, &now));
    return to_nanoseconds(now);
}

std::uint64_t read_device_clock(const Device& device) {
    ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    CHECK_EQ(ibv_query_rt_values_ex(device.context, &values), 0);
    CHECK_EQ(values.comp_mask, IBV_VALUES_MASK_RAW_CLOCK);
    return to_nanoseconds(values.raw_clock);
}

TEST(extended_cq, ud_cqe_has_every_standard_field) {
    RemoteEndpoint remote(ud_config);
    const ExtendedCqEndpoint local(remote);
    local.qp.post_recv(local.memory, 3);
    remote.post_and_wait(make_send(remote.memory.first(9))
                             .set_immediate(4)
                             .set_destination(remote.create_destination(local.qp.address)));
    const ibv_wc received = local.poll_and_read(read_standard_fields);
    CHECK(received.wr_id == 3 && received.status == IBV_WC_SUCCESS);
    CHECK(received.opcode == IBV_WC_RECV && received.byte_len == grh_size + 9);
    CHECK((received.wc_flags & IBV_WC_WITH_IMM) != 0 && received.imm_data == 4);
    CHECK_EQ(received.qp_num, local.qp.address.qp_number);
    CHECK_EQ(received.src_qp, remote.qp.address.qp_number);
    CHECK(received.slid == remote.qp.address.lid && received.sl == 0);
    CHECK_EQ(received.dlid_path_bits, 0);
}

TEST(extended_cq, send_cqes_report_success_and_failure) {
    RemoteEndpoint remote;
    const ExtendedCqEndpoint local(remote);
    local.qp.post(make_rdma_read(local.memory, remote.memory).set_wr_id(1));
    local.qp.post(make_rdma_write(local.memory.get_word(), remote.memory.with_key(0)).set_wr_id(2));
    const ibv_wc read = local.poll_and_read(read_standard_fields);
    CHECK(read.wr_id == 1 && read.status == IBV_WC_SUCCESS && read.opcode == IBV_WC_RDMA_READ);
    local.poll_and_read([](ibv_cq_ex* queue) {
        CHECK(queue->wr_id == 2 && queue->status == IBV_WC_REM_ACCESS_ERR);
        return ibv_wc_read_vendor_err(queue);
    });
}

TEST(extended_cq, empty_cq_returns_enoent_without_end_poll) {
    skip_on_soft_roce(implicit_end_poll_reason);
    RemoteEndpoint remote;
    const ExtendedCqEndpoint local(remote);
    for (int i = 0; i < 2; ++i) CHECK_EQ(local.try_start_poll(), ENOENT);
    local.qp.post(make_rdma_write(local.memory.get_word(), remote.memory));
    CHECK_EQ(local.poll_and_read(ibv_next_poll), ENOENT);
    CHECK_EQ(local.try_start_poll(), ENOENT);
}

TEST(extended_cq, early_end_poll_leaves_cqes_for_both_polling_apis) {
    RemoteEndpoint remote;
    const ExtendedCqEndpoint local(remote);
    for (std::uint64_t id = 0; id < 5; ++id) {
        local.qp.post_recv(local.memory, id);
        remote.post_and_wait(make_send(remote.memory.get_word()));
    }
    local.poll_and_read([](ibv_cq_ex* queue) {
        CHECK(queue->wr_id == 0 && ibv_next_poll(queue) == 0 && queue->wr_id == 1);
        return 0;
    });
    local.cq.expect_completion(2);
    CHECK_EQ(local.poll_and_read(read_standard_fields).wr_id, 3);
    local.cq.expect_completion(4);
}

TEST(extended_cq, posting_is_allowed_during_poll_batch) {
    skip_on_soft_roce(implicit_end_poll_reason);
    RemoteEndpoint remote({.queue_depth = 8});
    const ExtendedCqEndpoint local(remote);
    const WorkRequest reply =
        make_rdma_write(local.memory.get_word(1), remote.memory.last(8)).set_wr_id(1);
    constexpr std::uint32_t count = 200;
    for (int i = 0; i < 2; ++i) local.qp.post_recv(local.memory.last(kib));
    MessageStream{.message_count = count}.start(remote, {});
    std::uint32_t received = 0;
    std::uint32_t reply_count = 0;
    const auto handle = [&](ibv_cq_ex* queue) {
        CHECK_EQ(queue->status, IBV_WC_SUCCESS);
        if (queue->wr_id == 1) {
            ++reply_count;
            local.qp.post_recv(local.memory.last(kib));
        } else {
            CHECK_EQ(ibv_wc_read_imm_data(queue), received++);
            local.qp.post(reply);
        }
        return ibv_next_poll(queue) == 0;
    };
    while (reply_count < count) {
        local.poll_and_read([&](ibv_cq_ex* queue) {
            while (handle(queue)) {
            }
            return 0;
        });
    }
    CHECK_EQ(remote.finish_task<ibv_wc_status>(), IBV_WC_SUCCESS);
}

TEST(extended_cq, completion_raises_channel_event) {
    RemoteEndpoint remote;
    const ExtendedCqEndpoint local(remote);
    CHECK_EQ(local.cq.raw->cq_context, &local);
    local.qp.post_recv(local.memory);
    local.cq.arm();
    remote.post_and_wait(make_send(remote.memory.get_word()));
    local.cq.expect_event();
    CHECK_EQ(local.poll_and_read(ibv_wc_read_byte_len), 8);
}

TEST(extended_cq, each_cqe_goes_to_exactly_one_thread) {
    constexpr std::size_t writes_per_thread = 200;
    RemoteEndpoint remote;
    const ExtendedCqEndpoint local(remote);
    int poll_counts[parallel_thread_count * writes_per_thread] = {};
    run_in_parallel([&](std::size_t thread) {
        for (std::size_t id = thread * writes_per_thread; id < (thread + 1) * writes_per_thread;
             ++id) {
            local.qp.post(make_rdma_write(local.memory.get_word(), remote.memory).set_wr_id(id));
            local.poll_and_read([&](ibv_cq_ex* queue) { return ++poll_counts[queue->wr_id]; });
        }
    });
    for (const int count : poll_counts) CHECK_EQ(count, 1);
}

TEST(timestamps, device_clock_is_monotonic_nanoseconds) {
    skip_unless_pinbell("an adapter has a clock of its own");
    const Device device;
    CHECK_EQ(device.query_device_ex().hca_core_clock, 1'000'000);
    CHECK_EQ(device.query_device_ex().completion_timestamp_mask, UINT64_MAX);
    const std::uint64_t before = get_time_ns(CLOCK_MONOTONIC);
    const std::uint64_t reading = read_device_clock(device);
    CHECK(before <= reading && reading <= get_time_ns(CLOCK_MONOTONIC));
}

TEST(timestamps, timestamp_lies_between_post_and_poll_on_both_clocks) {
    skip_on_soft_roce("Soft-RoCE has no timestamps");
    constexpr std::uint64_t drift_ns = 1'000'000'000;
    RemoteEndpoint remote;
    const ExtendedCqEndpoint local(remote, timestamp_flags);
    const auto expect_since = [&](std::uint64_t before, std::uint64_t wall_before) {
        local.poll_and_read([&](ibv_cq_ex* queue) {
            CHECK_LE(before, ibv_wc_read_completion_ts(queue));
            CHECK_LE(ibv_wc_read_completion_ts(queue), read_device_clock(local));
            CHECK_LE(wall_before - drift_ns, ibv_wc_read_completion_wallclock_ns(queue));
            CHECK_LE(ibv_wc_read_completion_wallclock_ns(queue),
                     get_time_ns(CLOCK_REALTIME) + drift_ns);
            return 0;
        });
    };
    // Wraps the CQ, to expose a stale timestamp.
    for (int round = 0; round < 40; ++round) {
        const std::uint64_t before = read_device_clock(local);
        const std::uint64_t wall_before = get_time_ns(CLOCK_REALTIME);
        local.qp.post_recv(local.memory);
        local.qp.post(make_rdma_write(local.memory.get_word(), remote.memory));
        remote.post_and_wait(make_send(remote.memory.get_word(1)));
        for (int i = 0; i < 2; ++i) expect_since(before, wall_before);
    }
}

TEST(timestamps, timestamp_is_completion_time_and_survives_resize) {
    skip_on_soft_roce("Soft-RoCE has no timestamps");
    RemoteEndpoint remote;
    const ExtendedCqEndpoint local(remote, timestamp_flags);
    const std::uint64_t before = read_device_clock(local);
    local.cq.arm();
    local.qp.post(make_rdma_write(local.memory.get_word(), remote.memory));
    local.cq.expect_event();
    const std::uint64_t after = read_device_clock(local);
    CHECK_EQ(ibv_resize_cq(local.cq.raw, 1000), 0);
    const std::uint64_t stamp = local.poll_and_read(ibv_wc_read_completion_ts);
    CHECK(before <= stamp && stamp <= after);
}

}  // namespace
}  // namespace sanity
