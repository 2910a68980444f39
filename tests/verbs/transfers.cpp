// Every byte arrives, and no other byte changes, at any size and alignment.
#include "verbs/fixture/endpoint.h"

namespace sanity {
namespace {

constexpr std::size_t guard_bytes = 128;
constexpr std::size_t max_bytes = 3 * mib + 5;
constexpr EndpointConfig large_config{.memory_bytes = max_bytes + 4 * guard_bytes};

// A transfer's range in a buffer, with guard bytes on both sides.
struct GuardedRange {
    GuardedRange(Span memory, std::size_t misalignment, std::size_t size)
        : all(memory.first(guard_bytes + misalignment + size + guard_bytes)),
          inner(memory.subspan(guard_bytes + misalignment, size)) {}

    // Also fills the guard bytes, so that an overlong copy is detected.
    void fill_pattern(std::size_t start) const {
        all.fill_pattern(start - static_cast<std::size_t>(inner.bytes - all.bytes));
    }
    void expect_and_clear(std::size_t start, SourceLocation location = SourceLocation()) const {
        all.expect_pattern_only_in(inner, start, location);
        inner.fill_poison();
    }

    Span all;
    Span inner;
};

using Transfer = void (*)(EndpointPair&, GuardedRange local_range, GuardedRange remote_range,
                          std::size_t pattern);

// Devices switch algorithms at powers of two, so the sizes lie on both sides of those.
void run_at_every_size(Transfer transfer) {
    constexpr std::size_t misalignments[][2] = {{0, 0}, {1, 0}, {0, 7}, {13, 61}};
    EndpointPair pair(large_config);
    std::size_t pattern = 1000;
    const auto run_transfer = [&](std::size_t size, const std::size_t (&misalignment)[2]) {
        const ScopedTrace trace("%zu bytes, local misalignment %zu, remote misalignment %zu", size,
                                misalignment[0], misalignment[1]);
        transfer(pair, {pair.local.memory, misalignment[0], size},
                 {pair.remote.memory, misalignment[1], size}, ++pattern);
    };
    for (const std::size_t boundary : {1UL, 4UL, 8UL, 16UL, 32UL, 48UL, 64UL, 128UL, 256UL, 512UL,
                                       kib, 4 * kib, 16 * kib, 32 * kib, 64 * kib, 256 * kib}) {
        for (const auto& misalignment : misalignments) run_transfer(boundary, misalignment);
        run_transfer(boundary - 1, misalignments[1]);
        run_transfer(boundary + 1, misalignments[2]);
    }
    run_transfer(2 * mib, misalignments[0]);
    run_transfer(max_bytes, misalignments[3]);
}

ibv_wc expect_received(RemoteEndpoint& remote, GuardedRange remote_range, std::size_t pattern) {
    return remote.run_task([=](Endpoint& target) {
        const ibv_wc completion = target.cq.expect_completion(pattern);
        remote_range.expect_and_clear(pattern);
        return completion;
    });
}

void transfer_by_send(EndpointPair& pair, GuardedRange local_range, GuardedRange remote_range,
                      std::size_t pattern) {
    local_range.fill_pattern(pattern);
    pair.remote.post_recv(remote_range.inner.first(remote_range.inner.size + guard_bytes / 2),
                          pattern);
    CHECK_EQ(pair.local.qp.post_and_wait(make_send(local_range.inner)).opcode, IBV_WC_SEND);
    const ibv_wc received = expect_received(pair.remote, remote_range, pattern);
    CHECK_EQ(received.opcode, IBV_WC_RECV);
    CHECK_EQ(received.byte_len, local_range.inner.size);
    CHECK_EQ(received.wc_flags & IBV_WC_WITH_IMM, 0);
}

void transfer_by_write(EndpointPair& pair, GuardedRange local_range, GuardedRange remote_range,
                       std::size_t pattern) {
    local_range.fill_pattern(pattern);
    CHECK_EQ(
        pair.local.qp.post_and_wait(make_rdma_write(local_range.inner, remote_range.inner)).opcode,
        IBV_WC_RDMA_WRITE);
    pair.remote.run_task([=](Endpoint&) { remote_range.expect_and_clear(pattern); });
}

void transfer_by_read(EndpointPair& pair, GuardedRange local_range, GuardedRange remote_range,
                      std::size_t pattern) {
    local_range.all.fill_poison();
    pair.remote.run_task([=](Endpoint&) { remote_range.fill_pattern(pattern); });
    const ibv_wc completion =
        pair.local.qp.post_and_wait(make_rdma_read(local_range.inner, remote_range.inner));
    CHECK_EQ(completion.opcode, IBV_WC_RDMA_READ);
    CHECK_EQ(completion.byte_len, local_range.inner.size);
    local_range.expect_and_clear(pattern);
}

void expect_immediate(const ibv_wc& received, ibv_wc_opcode opcode, std::size_t size,
                      std::uint32_t value) {
    CHECK_EQ(received.opcode, opcode);
    CHECK_EQ(received.byte_len, size);
    CHECK_NE(received.wc_flags & IBV_WC_WITH_IMM, 0);
    CHECK_EQ(received.imm_data, value);
}

TEST(transfers, send_is_exact_at_every_size) {
    run_at_every_size(transfer_by_send);
}

TEST(transfers, write_is_exact_at_every_size) {
    run_at_every_size(transfer_by_write);
}

TEST(transfers, read_is_exact_at_every_size) {
    run_at_every_size(transfer_by_read);
}

TEST(transfers, transfer_larger_than_cpu_cache_is_exact) {
    constexpr std::size_t size = 17 * mib + 3;
    EndpointPair pair({.memory_bytes = size + 4 * guard_bytes});
    std::size_t pattern = 1000;
    for (const Transfer transfer : {transfer_by_send, transfer_by_write, transfer_by_read})
        transfer(pair, {pair.local.memory, 13, size}, {pair.remote.memory, 61, size}, ++pattern);
}

TEST(transfers, send_with_imm_is_exact_at_every_size) {
    run_at_every_size([](EndpointPair& pair, GuardedRange local_range, GuardedRange remote_range,
                         std::size_t pattern) {
        const auto value = static_cast<std::uint32_t>(0xfedc'0000 + pattern);
        local_range.fill_pattern(pattern);
        pair.remote.post_recv(remote_range.inner, pattern);
        CHECK_EQ(
            pair.local.qp.post_and_wait(make_send(local_range.inner).set_immediate(value)).opcode,
            IBV_WC_SEND);
        expect_immediate(expect_received(pair.remote, remote_range, pattern), IBV_WC_RECV,
                         local_range.inner.size, value);
    });
}

TEST(transfers, write_with_imm_is_exact_at_every_size) {
    run_at_every_size([](EndpointPair& pair, GuardedRange local_range, GuardedRange remote_range,
                         std::size_t pattern) {
        const auto value = static_cast<std::uint32_t>(0xfedc'0000 + pattern);
        local_range.fill_pattern(pattern);
        pair.remote.post_recv(remote_range.all.first(16),
                              pattern);  // guard bytes, which must not change
        const WorkRequest request =
            make_rdma_write(local_range.inner, remote_range.inner).set_immediate(value);
        CHECK_EQ(pair.local.qp.post_and_wait(request).opcode, IBV_WC_RDMA_WRITE);
        expect_immediate(expect_received(pair.remote, remote_range, pattern),
                         IBV_WC_RECV_RDMA_WITH_IMM, local_range.inner.size, value);
    });
}

TEST(transfers, transfer_between_memory_kinds_is_exact) {
    EndpointPair pair;
    for (const MemoryKind local_kind : {MemoryKind::ordinary, MemoryKind::memfd}) {
        for (const MemoryKind remote_kind : {MemoryKind::ordinary, MemoryKind::memfd}) {
            const Span local_buffer =
                pair.local.register_memory(pair.local.map_memory(128 * kib, local_kind));
            const Span remote_buffer = pair.remote.run_task([=](Endpoint& endpoint) {
                return endpoint.register_memory(endpoint.map_memory(128 * kib, remote_kind));
            });
            for (const Transfer transfer :
                 {transfer_by_send, transfer_by_write, transfer_by_read}) {
                transfer(pair, {local_buffer, 1, 100'000}, {remote_buffer, 2, 100'000}, 1000);
            }
        }
    }
}

TEST(transfers, cqes_report_wr_id_and_qp_num) {
    auto [remote, local] = EndpointPair();
    remote.post_recv(remote.memory, UINT64_MAX);
    const ibv_wc sent =
        local.qp.post_and_wait(make_send(local.memory.first(8)).set_wr_id(UINT64_MAX - 1));
    CHECK_EQ(sent.qp_num, local.qp.address.qp_number);
    CHECK_EQ(remote.expect_completion(UINT64_MAX).qp_num, remote.qp.address.qp_number);
}

TEST(transfers, one_sided_requests_consume_no_recv_wqe) {
    auto [remote, local] = EndpointPair();
    remote.post_recv(remote.memory.last(8));
    local.qp.post_and_wait(make_rdma_write(local.memory.first(64), remote.memory));
    local.qp.post_and_wait(make_rdma_read(local.memory.first(64), remote.memory));
    local.qp.post_and_wait(make_fetch_add(local.memory.get_word(), remote.memory, 1));
    remote.expect_no_completion();
}

TEST(transfers, zero_length_skips_rkey_and_remote_address_checks) {
    auto [remote, local] = EndpointPair();
    local.qp.post_and_wait(WorkRequest(IBV_WR_RDMA_WRITE, {}));
    local.qp.post_and_wait(WorkRequest(IBV_WR_RDMA_READ, {}));
    remote.run_task([](Endpoint& endpoint) { CHECK_EQ(endpoint.qp.try_post_recv({}), 0); });
    local.qp.post_and_wait(WorkRequest(IBV_WR_RDMA_WRITE, {}).set_immediate(0));
    expect_immediate(remote.expect_completion(), IBV_WC_RECV_RDMA_WITH_IMM, 0, 0);
}

TEST(transfers, zero_length_skips_lkey_and_local_address_checks) {
    auto [remote, local] = EndpointPair();
    remote.post_recv({});
    local.qp.post_and_wait(make_send({}));
    local.qp.post_and_wait(make_rdma_write({}, {}));
    CHECK_EQ(remote.expect_completion().byte_len, 0);
}

TEST(transfers, empty_sge_list_sends_into_empty_sge_list) {
    auto [remote, local] = EndpointPair();
    remote.run_task([](Endpoint& endpoint) { CHECK_EQ(endpoint.qp.try_post_recv({}), 0); });
    local.qp.post_and_wait(WorkRequest(IBV_WR_SEND, {}));
    CHECK_EQ(remote.expect_completion().byte_len, 0);
}

// Sixteen fragments of unequal length, in descending address order, alternating between two MRs.
class FragmentedBuffer {
public:
    static constexpr std::size_t count = 16;

    FragmentedBuffer(Device& device, std::size_t unit)
        : unit_(unit),
          regions_{device.allocate(count * get_slot_bytes()),
                   device.allocate(count * get_slot_bytes())} {}

    [[nodiscard]] std::size_t get_total_bytes() const { return get_message_offset(count); }

    [[nodiscard]] WorkRequest add_sges_to(WorkRequest request) const {
        for (std::size_t i = 0; i < count; ++i) request.add_sge(get_fragment(i));
        return request;
    }
    void post_recv(const Qp& qp) const {
        WorkRequest list = add_sges_to(WorkRequest(IBV_WR_SEND, {}));
        ibv_recv_wr request{.sg_list = list.get_send_wr()->sg_list, .num_sge = count};
        ibv_recv_wr* bad_wr = nullptr;
        CHECK_EQ(ibv_post_recv(qp.raw, &request, &bad_wr), 0);
    }
    void fill_pattern() const {
        for (std::size_t i = 0; i < count; ++i) get_fragment(i).fill_pattern(get_message_offset(i));
    }
    void expect_pattern(SourceLocation location = SourceLocation()) const {
        for (std::size_t i = 0; i < count; ++i)
            get_slot(i).expect_pattern_only_in(get_fragment(i), get_message_offset(i), location);
    }

private:
    [[nodiscard]] std::size_t get_slot_bytes() const { return 3 * unit_ + 2 * count; }
    [[nodiscard]] Span get_slot(std::size_t i) const {
        return regions_[i % 2].get_slot(count - 1 - i, get_slot_bytes());
    }
    [[nodiscard]] Span get_fragment(std::size_t i) const {
        return get_slot(i).subspan(i, (i % 3 + 1) * unit_);
    }
    [[nodiscard]] std::size_t get_message_offset(std::size_t index) const {
        std::size_t start = 0;
        for (std::size_t i = 0; i < index; ++i) start += get_fragment(i).size;
        return start;
    }

    std::size_t unit_;
    Span regions_[2];
};

constexpr EndpointConfig many_sge_config{.memory_bytes = 512 * kib,
                                         .max_sge = FragmentedBuffer::count};
constexpr std::size_t units[] = {1, 7, 301, 11'003};

TEST(scatter, write_gathers) {
    auto [remote, local] = EndpointPair(many_sge_config);
    for (const std::size_t unit : units) {
        const FragmentedBuffer fragments(local, unit);
        fragments.fill_pattern();
        local.qp.post_and_wait(
            fragments.add_sges_to(WorkRequest(IBV_WR_RDMA_WRITE, remote.memory)));
        remote.run_task([=](Endpoint& endpoint) {
            endpoint.memory.expect_pattern_only_in(
                endpoint.memory.first(fragments.get_total_bytes()), 0);
            endpoint.memory.fill_poison();
        });
    }
}

TEST(scatter, read_scatters) {
    auto [remote, local] = EndpointPair(many_sge_config);
    remote.fill_pattern(remote.memory, 0);
    for (const std::size_t unit : units) {
        const FragmentedBuffer fragments(local, unit);
        local.qp.post_and_wait(fragments.add_sges_to(WorkRequest(IBV_WR_RDMA_READ, remote.memory)));
        fragments.expect_pattern();
    }
}

TEST(scatter, send_gathers_and_recv_scatters) {
    auto [remote, local] = EndpointPair(many_sge_config);
    for (const std::size_t unit : units) {
        const FragmentedBuffer fragments(local, unit);
        fragments.post_recv(local.qp);
        remote.run_task([=](Endpoint& endpoint) {
            const Span whole = endpoint.memory.first(fragments.get_total_bytes());
            whole.fill_pattern(0);
            endpoint.qp.post_and_wait(
                make_send(whole.first(5)).add_sge(whole.last(whole.size - 5)));
        });
        CHECK_EQ(local.cq.expect_completion().byte_len, fragments.get_total_bytes());
        fragments.expect_pattern();
    }
}

TEST(scatter, short_message_does_not_write_later_sges) {
    auto [remote, local] = EndpointPair();
    const Span memory = local.memory;
    CHECK_EQ(
        local.qp.try_post_recv({memory.subspan(0, 10), memory.subspan(10, 90), memory.last(50)}),
        0);
    remote.fill_pattern(remote.memory, 0);
    remote.post_and_wait(make_send(remote.memory.first(25)));
    CHECK_EQ(local.cq.expect_completion().byte_len, 25);
    memory.expect_pattern_only_in(memory.first(25), 0);
}

TEST(scatter, zero_length_sges_are_skipped) {
    auto [remote, local] = EndpointPair();
    const Span memory = local.memory;
    const Span source = remote.memory;
    CHECK_EQ(
        local.qp.try_post_recv({memory.first(9), memory.last(8).first(0), memory.subspan(9, 9)}),
        0);
    remote.fill_pattern(source, 0);
    remote.post_and_wait(
        make_send(source.first(0)).add_sge(source.first(18)).add_sge(source.first(0)));
    CHECK_EQ(local.cq.expect_completion().byte_len, 18);
    memory.expect_pattern_only_in(memory.first(18), 0);
}

}  // namespace
}  // namespace sanity
