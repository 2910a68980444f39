// Peer exit and fork().
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "verbs/fixture/traffic.h"

namespace sanity {
namespace {

constexpr std::size_t large_bytes = 300 * kib;
constexpr EndpointConfig short_timeout_config{
    .memory_bytes = large_bytes, .timeout = 12, .retry_count = 4};

// Each opcode uses its own QP, and succeeds once before `terminate` ends the peer.
void expect_every_request_to_fail(void (*terminate)(RemoteEndpoint&),
                                  SourceLocation location = SourceLocation()) {
    auto [remote, local] = EndpointPair(short_timeout_config);
    const Span local_buffer = local.memory;
    const WorkRequest requests[] = {make_send(local_buffer.get_word()), make_send(local_buffer),
                                    make_rdma_write(local_buffer, remote.memory),
                                    make_rdma_read(local_buffer, remote.memory),
                                    make_fetch_add(local_buffer.get_word(), remote.memory, 1)};
    Qp qps[5];
    for (std::size_t i = 0; i < 5; ++i) {
        qps[i] = local.create_qp(local.cq, short_timeout_config);
        remote.run_task([qp = remote.connect_new_qp(qps[i])](Endpoint& endpoint) {
            qp.post_recv(endpoint.memory);
            qp.post_recv(endpoint.memory);
        });
        qps[i].post_and_wait(requests[i]);
    }
    terminate(remote);
    for (std::size_t i = 0; i < 5; ++i) {
        const ScopedTrace trace("request %zu", i);
        qps[i].post_and_wait(requests[i], IBV_WC_RETRY_EXC_ERR, location);
        qps[i].wait_for_state(IBV_QPS_ERR, location);
    }
    if (!remote.process.has_ended()) remote.process.kill();
}

TEST(peer_exit, sigkill_fails_every_opcode) {
    expect_every_request_to_fail([](RemoteEndpoint& remote) { remote.process.kill(); });
}

TEST(peer_exit, exit_with_open_objects_fails_every_opcode) {
    expect_every_request_to_fail([](RemoteEndpoint& remote) {
        remote.start_task([](Endpoint&) { std::exit(0); });
        remote.process.join();
    });
}

TEST(peer_exit, exit_after_close_device_fails_every_opcode) {
    expect_every_request_to_fail([](RemoteEndpoint& remote) { remote.process.join(); });
}

TEST(peer_exit, exec_fails_every_opcode) {
    expect_every_request_to_fail([](RemoteEndpoint& remote) {
        remote.start_task([](Endpoint&) { CHECK_OK(execlp("sleep", "sleep", "600", nullptr)); });
        remote.process.wait_for_eof();  // the socket is close-on-exec
    });
}

TEST(peer_exit, forked_child_does_not_mask_exit) {
    skip_unless_pinbell("a kernel device lives until the child closes its descriptor too");
    expect_every_request_to_fail([](RemoteEndpoint& remote) {
        remote.run_task([](Endpoint&) {
            if (CHECK_OK(fork()) == 0) pause();
        });
        remote.process.kill();
    });
}

TEST(peer_exit, request_fails_at_any_retry_count_and_timeout) {
    skip_unless_pinbell("an adapter detects a peer's exit only by timeout");
    auto [remote, local] = EndpointPair({.timeout = 0, .retry_count = 7});
    expect_traffic_succeeds(local, remote);
    remote.process.kill();
    local.qp.post_and_wait(make_rdma_write(local.memory.get_word(), remote.memory),
                           IBV_WC_RETRY_EXC_ERR);
}

TEST(peer_exit, sender_sleeping_on_deferred_send_is_woken) {
    auto [remote, local] = EndpointPair({.has_channel = true});
    local.cq.arm();
    local.qp.post(make_send(local.memory.get_word()).set_wr_id(1));
    local.qp.post(make_send(local.memory.get_word()).set_wr_id(2));
    local.cq.expect_no_event();
    remote.process.kill();
    local.cq.expect_event();
    local.cq.expect_completion(1, IBV_WC_RETRY_EXC_ERR);
    local.cq.expect_completion(2, IBV_WC_WR_FLUSH_ERR);
}

TEST(peer_exit, sigkill_during_traffic_gives_error_cqe) {
    for (const auto make : {make_rdma_write, make_rdma_read}) {
        auto [remote, local] = EndpointPair(short_timeout_config);
        const Thread kill_thread([pid = remote.process.get_pid()] {
            harness::sleep_ms(quiet_period_ms);
            CHECK_OK(kill(pid, SIGKILL));
        });
        ibv_wc completion{};
        while (completion.status == IBV_WC_SUCCESS) {
            local.qp.post(make(local.memory, remote.memory));
            completion = local.cq.wait_for_completion();
        }
        CHECK_EQ(completion.status, IBV_WC_RETRY_EXC_ERR);
        remote.process.wait_for_exit();
    }
}

TEST(peer_exit, sigkill_during_read_gives_error_and_no_wrong_data) {
    skip_unless_pinbell("an adapter's reads continue while their process is stopped");
    constexpr EndpointConfig huge_config{.memory_bytes = 32 * mib, .timeout = 12, .retry_count = 4};
    for (int round = 0; round < 3; ++round) {
        RemoteEndpoint reader(huge_config);
        RemoteEndpoint target(huge_config);
        reader.connect(target.qp.address);
        target.connect(reader.qp.address);
        reader.post_and_wait(make_rdma_read(reader.memory.get_word(), target.memory));
        reader.start_task([source = target.memory](Endpoint& endpoint) {
            for (;;) {
                endpoint.qp.post(make_rdma_read(endpoint.memory, source));
                if (const ibv_wc_status status = endpoint.cq.wait_for_completion().status)
                    return status;
                CHECK_EQ(endpoint.memory.last(8).load(), poison_word);
            }
        });
        harness::sleep_ms(2);
        reader.process.stop();
        target.process.kill();
        reader.process.resume();
        CHECK_EQ(reader.finish_task<ibv_wc_status>(), IBV_WC_RETRY_EXC_ERR);
    }
}

TEST(peer_exit, killing_stopped_target_completes_pending_wqe) {
    auto [remote, local] = EndpointPair(short_timeout_config);
    remote.process.stop();
    local.qp.post(make_fetch_add(local.memory.get_word(), remote.memory, 1));
    remote.process.kill();
    const ibv_wc_status status = local.cq.wait_for_completion().status;
    CHECK(status == IBV_WC_SUCCESS || status == IBV_WC_RETRY_EXC_ERR);
}

TEST(peer_exit, completed_sends_survive_sender_exit) {
    constexpr std::size_t sizes[] = {8, 5000, large_bytes - 5016, 8};
    auto [remote, local] = EndpointPair(short_timeout_config);
    remote.fill_pattern(remote.memory, 0);
    std::size_t offset = 0;
    for (const std::size_t size : sizes) {
        local.qp.post_recv(local.memory.subspan(offset, size));
        remote.post_and_wait(make_send(remote.memory.subspan(offset, size)));
        offset += size;
    }
    remote.process.kill();
    harness::sleep_ms(quiet_period_ms);
    for (const std::size_t size : sizes) CHECK_EQ(local.cq.expect_completion().byte_len, size);
    local.memory.expect_pattern(0);
}

TEST(peer_exit, idle_qp_and_other_peers_are_unaffected) {
    RemoteEndpoint killed_peer;
    auto [remote, local] = EndpointPair();
    const Qp idle = local.create_qp(local.cq);
    killed_peer.connect_new_qp(idle);
    idle.post_recv(local.memory);
    killed_peer.process.kill();
    local.cq.expect_no_completion();
    CHECK_EQ(idle.query_state(), IBV_QPS_RTS);
    expect_traffic_succeeds(local, remote);
}

TEST(peer_exit, exit_of_opening_thread_keeps_device_usable) {
    RemoteEndpoint remote;
    Endpoint* local = nullptr;
    Thread([&] {
        local = new Endpoint;
        connect(*local, remote);
    }).join();
    expect_traffic_succeeds(*local, remote);
    delete local;
}

TEST(fork, parent_mrs_stay_usable_and_child_gets_snapshot) {
    auto [remote, local] = EndpointPair();
    const Span memory = local.register_memory(local.map_memory(16 * kib, MemoryKind::ordinary));
    memory.fill_pattern(1);
    remote.post_and_wait(make_rdma_read(remote.memory.first(memory.size), memory));
    harness::Peer child([=](harness::PeerSocket& parent) {
        parent.wait_for_eof();
        memory.expect_pattern(1);
    });
    memory.first(8 * kib).fill_pattern(2);
    remote.post_and_wait(make_rdma_read(remote.memory.first(8 * kib), memory));
    remote.post_and_wait(make_rdma_write(remote.memory.first(8 * kib), memory.last(8 * kib)));
    memory.last(8 * kib).expect_pattern(2);
    child.join();
}

TEST(fork, child_exit_destroys_nothing_in_parent) {
    RemoteEndpoint late_peer;
    auto [remote, local] = EndpointPair();
    expect_traffic_succeeds(local, remote);
    harness::Peer([](harness::PeerSocket&) {}).join();
    expect_traffic_succeeds(local, remote);
    const Qp qp = local.create_qp(local.cq);
    late_peer.connect_new_qp(qp);
    qp.post_and_wait(make_rdma_write(local.memory, late_peer.memory));
}

TEST(fork, child_reopens_device_and_connects_to_parent) {
    auto [sibling, local] = EndpointPair();
    RemoteEndpoint child;
    const Qp qp = local.create_qp(local.cq);
    const Qp remote_qp = child.connect_new_qp(qp);
    child.run_task([remote_qp, local_buffer = local.memory](Endpoint& endpoint) {
        endpoint.memory.fill_pattern(0);
        remote_qp.post_and_wait(make_rdma_write(endpoint.memory, local_buffer));
    });
    local.memory.expect_pattern(0);
    child.process.join();
    expect_traffic_succeeds(local, sibling);
}

TEST(fork, inherited_objects_return_errors_in_child) {
    skip_unless_pinbell("with a kernel device the child shares them");
    EndpointPair pair;
    const Endpoint& local = pair.local;
    harness::Peer([&](harness::PeerSocket&) {
        ibv_wc completion{};
        CHECK_NE(local.qp.try_post(make_rdma_write(local.memory, pair.remote.memory)), 0);
        CHECK_NE(local.qp.try_post_recv({local.memory}), 0);
        CHECK_NE(local.qp.try_modify(make_state_only_transition(IBV_QPS_ERR)), 0);
        CHECK_LT(ibv_poll_cq(local.cq.raw, 1, &completion), 0);
        CHECK_EQ(ibv_reg_mr(local.pd, &completion, sizeof completion, 0), nullptr);
        CHECK_EQ(ibv_alloc_pd(local.context), nullptr);
    }).join();
    expect_traffic_succeeds(local, pair.remote);
}

TEST(fork, destroying_inherited_objects_does_not_affect_parent) {
    skip_unless_pinbell("with a kernel device the child shares them");
    EndpointPair pair({.has_channel = true});
    harness::Peer([&](harness::PeerSocket&) { pair.local.~Endpoint(); }).join();
    pair.local.cq.arm();
    expect_traffic_succeeds(pair.local, pair.remote);
    pair.local.cq.expect_event();
}

TEST(fork, child_cannot_use_or_destroy_parent_srq_and_mw) {
    skip_unless_pinbell("with a kernel device the child shares them");
    WindowPair pair(IBV_MW_TYPE_2, {.srq_depth = 4, .uses_builders = true});
    Endpoint& local = pair.local;
    const Span mw_range = pair.window.bind(local.qp, pair.region);
    harness::Peer([&](harness::PeerSocket&) {
        ibv_ah_attr route = make_ah_attr(local.qp.address);
        CHECK_NE(local.srq.try_post_recv({local.memory}, 1), 0);
        CHECK_NE(local.srq.try_modify({.srq_limit = 1}, IBV_SRQ_LIMIT), 0);
        CHECK_NE(local.qp.try_post(make_local_invalidate(mw_range.rkey)), 0);
        CHECK_NE(ibv_resize_cq(local.cq.raw, 1000), 0);
        CHECK_NE(ibv_rereg_mr(local.memory.mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 0),
                 0);
        CHECK_EQ(ibv_create_ah(local.pd, &route), nullptr);
        local.~Endpoint();
    }).join();
    expect_access_allowed(pair.remote, mw_range);
    expect_traffic_succeeds(local, pair.remote);
}

TEST(fork, child_exchanges_datagrams_with_parent_and_its_peer) {
    auto [sibling, local] = EndpointPair(ud_config);
    expect_delivery(local, sibling);
    RemoteEndpoint child(ud_config);
    child.connect({});
    expect_delivery(child, local);
    expect_delivery(local, child);
    sibling.post_recv(sibling.memory);
    child.post_and_wait(make_send(child.memory.get_word())
                            .set_destination(child.create_destination(sibling.qp.address)));
    CHECK_EQ(sibling.expect_completion().src_qp, child.qp.address.qp_number);
}

TEST(fork, fork_during_concurrent_verbs_call_leaves_no_lock_held) {
    EndpointPair pair;
    bool is_done = false;
    const Thread traffic_thread([&] {
        while (!__atomic_load_n(&is_done, __ATOMIC_RELAXED)) {
            const Span region = pair.local.register_memory(pair.local.memory.first(64));
            pair.local.qp.post_and_wait(make_rdma_write(region, pair.remote.memory));
            pair.local.destroy(region.mr);
        }
    });
    for (int i = 0; i < 10; ++i) {
        harness::Peer([](harness::PeerSocket&) {
            const Endpoint endpoint;
            endpoint.qp.connect(endpoint.qp.address);
            endpoint.qp.post_and_wait(
                make_rdma_write(endpoint.memory.get_word(), endpoint.memory.get_word(1)));
        }).join();
    }
    __atomic_store_n(&is_done, true, __ATOMIC_RELAXED);
}

}  // namespace
}  // namespace sanity
