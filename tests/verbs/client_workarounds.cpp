// The device's entries in userspace/verbs/client_workarounds.hpp.
#include <cstdint>

#include "verbs/fixture/endpoint.h"

namespace sanity {
namespace {

Span make_ucx_flush_target() {
    return {.size = 8, .address = 0, .rkey = 0xff};
}

TEST(client_workarounds, ucx_flush_read_succeeds_and_copies_nothing) {
    skip_unless_pinbell("other devices reject the rkey");
    auto [remote, local] = EndpointPair();
    const Span word = local.memory.get_word();
    word.fill_poison();
    // The second READ tries the fast path first.
    for (int round = 0; round < 2; ++round)
        local.qp.post_and_wait(make_rdma_read(word, make_ucx_flush_target()));
    word.expect_poison();
    expect_traffic_succeeds(local, remote);
}

TEST(client_workarounds, requests_that_only_resemble_ucx_flush_are_denied) {
    skip_unless_pinbell("the rkey may be valid on other devices");
    enum Difference { opcode, address, length, rkey };
    for (const Difference difference : {opcode, address, length, rkey}) {
        const ScopedTrace trace("difference %d", static_cast<int>(difference));
        auto [remote, local] = EndpointPair();
        Span target = make_ucx_flush_target();
        if (difference == address) target.address = 8;
        if (difference == length) target.size = 16;
        if (difference == rkey) target.rkey = 0xfe;
        const Span buffer = local.memory.first(target.size);
        local.qp.post_and_wait(
            difference == opcode ? make_rdma_write(buffer, target) : make_rdma_read(buffer, target),
            IBV_WC_REM_ACCESS_ERR);
    }
}

}  // namespace
}  // namespace sanity
