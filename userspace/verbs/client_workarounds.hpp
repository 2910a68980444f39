// Deviations from the specification that particular clients depend on. Each has a test in
// tests/verbs/client_workarounds.cpp or tests/cm/client_workarounds.cpp.
#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <cstdint>

namespace pinbell::verbs::workarounds {

/// UCX 1.22 flushes an endpoint with an 8-byte RDMA READ of address 0 and a placeholder rkey that
/// only its mlx5 transports replace. It ignores the data, so that READ succeeds and copies nothing.
constexpr bool is_ucx_flush(const ibv_send_wr& wr, uint32_t length_bytes) {
    return wr.opcode == IBV_WR_RDMA_READ && wr.wr.rdma.rkey == 0xff &&
           wr.wr.rdma.remote_addr == 0 && length_bytes == 8;
}

/// qperf sends its port number to the client before it calls rdma_listen, and relies on network
/// latency. rdma_connect waits this long for a port that another process has bound to listen.
constexpr std::chrono::milliseconds qperf_listen_timeout{500};

/// libfabric polls its CQ, then reads CM events, and on RDMA_CM_EVENT_DISCONNECTED destroys the QP
/// with the CQEs that arrived in between. That event is delayed this long if CQEs are unpolled.
constexpr std::chrono::milliseconds libfabric_disconnect_delay{1};

}  // namespace pinbell::verbs::workarounds
