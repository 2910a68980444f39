// Many objects, many threads, and both ends in one process.
#include "verbs/fixture/endpoint.h"

namespace sanity {
namespace {

constexpr std::size_t round_count = 300;

// Both QPs are in this process, and may be the same QP.
void exercise_loopback(const Qp& from, Span local_buffer, const Qp& to, Span remote_buffer) {
    for (const std::size_t size : {8UL, 3000UL, local_buffer.size}) {
        local_buffer.first(size).fill_pattern(size);
        to.post_recv(remote_buffer);
        from.post(make_send(local_buffer.first(size)).set_unsignaled());
        CHECK_EQ(Cq{to.raw->recv_cq}.expect_completion().byte_len, size);
        remote_buffer.first(size).expect_pattern(size);
        local_buffer.first(size).fill_pattern(1);
        from.post_and_wait(make_rdma_write(local_buffer.first(size), remote_buffer));
        local_buffer.fill_poison();
        from.post_and_wait(make_rdma_read(local_buffer.first(size), remote_buffer));
        local_buffer.first(size).expect_pattern(1);
    }
    remote_buffer.store(1);
    from.post_and_wait(make_fetch_add(local_buffer.get_word(), remote_buffer, 1));
    CHECK(local_buffer.load() == 1 && remote_buffer.load() == 2);
}

TEST(loopback, qp_connects_to_itself) {
    Endpoint local;
    local.qp.connect(local.qp.address);
    exercise_loopback(local.qp, local.memory, local.qp, local.allocate(local.memory.size));
}

TEST(loopback, two_qps_share_one_cq) {
    Endpoint local;
    const Qp other = local.create_qp(local.cq);
    local.qp.connect(other.address);
    other.connect(local.qp.address);
    exercise_loopback(local.qp, local.memory, other, local.allocate(local.memory.size));
}

TEST(loopback, two_contexts_exchange_data) {
    const Endpoint one;
    const Endpoint other;
    one.qp.connect(other.qp.address);
    other.qp.connect(one.qp.address);
    exercise_loopback(one.qp, one.memory, other.qp, other.memory);
    exercise_loopback(other.qp, other.memory, one.qp, one.memory);
}

TEST(loopback, send_resumes_after_rnr_and_invalid_rkey_fails) {
    const Endpoint local;
    local.qp.connect(local.qp.address);
    local.qp.post(make_send(local.memory.get_word()).set_unsignaled());
    local.cq.expect_no_completion();
    local.qp.post_recv(local.memory.get_word(1));
    local.cq.expect_completion();
    local.qp.post(make_rdma_write(local.memory.get_word(), local.memory.with_key(0)));
    CHECK_NE(local.cq.wait_for_completion().status, IBV_WC_SUCCESS);
    local.qp.wait_for_state(IBV_QPS_ERR);
}

TEST(scale, each_of_many_qps_delivers_to_its_peer) {
    constexpr std::size_t count = 300;
    auto [remote, local] = EndpointPair({.cq_depth = count});
    local.memory.fill_pattern(0);
    Qp qps[count];
    for (std::size_t i = 0; i < count; ++i) {
        qps[i] = local.create_qp(local.cq, {.queue_depth = 2});
        remote.run_task([i, qp = remote.connect_new_qp(qps[i])](Endpoint& endpoint) {
            qp.post_recv(endpoint.memory.get_slot(i, 100), qp.address.qp_number);
        });
    }
    for (std::size_t i = 0; i < count; ++i)
        qps[i].post_and_wait(make_send(local.memory.get_slot(i, 100)));
    remote.run_task([](Endpoint& endpoint) {
        for (std::size_t i = 0; i < count; ++i) {
            const ibv_wc received = endpoint.cq.wait_for_completion();
            CHECK(received.status == IBV_WC_SUCCESS && received.qp_num == received.wr_id);
        }
        endpoint.memory.first(count * 100).expect_pattern(0);
    });
}

TEST(scale, each_of_many_mrs_has_own_rkey) {
    constexpr std::size_t count = 1000;
    auto [remote, local] = EndpointPair();
    struct {
        std::uint32_t values[count];
    } keys{};
    for (std::size_t i = 0; i < count; ++i)
        keys.values[i] = local.register_memory(local.memory.get_slot(i, 50)).rkey;
    remote.run_task([keys, local_buffer = local.memory](Endpoint& endpoint) {
        endpoint.memory.fill_pattern(0);
        for (std::size_t i = 0; i < count; ++i) {
            endpoint.qp.post_and_wait(
                make_rdma_write(endpoint.memory.get_slot(i, 50),
                                local_buffer.get_slot(i, 50).with_key(keys.values[i])));
        }
    });
    local.memory.expect_pattern_only_in(local.memory.first(count * 50), 0);
}

TEST(scale, many_processes_send_to_one_cq) {
    constexpr std::size_t sends_per_process = 50;
    RemoteEndpoint remotes[] = {RemoteEndpoint(), RemoteEndpoint(), RemoteEndpoint(),
                                RemoteEndpoint(), RemoteEndpoint(), RemoteEndpoint()};
    Endpoint local({.cq_depth = 6 * sends_per_process});
    std::size_t slots = 0;
    for (RemoteEndpoint& remote : remotes) {
        const Qp local_qp = local.create_qp(local.cq);
        const Qp qp = remote.connect_new_qp(local_qp);
        remote.start_task([qp, first = slots](Endpoint& endpoint) {
            endpoint.memory.fill_pattern(0);
            for (std::size_t i = 0; i < sends_per_process; ++i)
                qp.post_and_wait(make_send(endpoint.memory.get_slot(first + i, 90)));
        });
        for (std::size_t i = 0; i < sends_per_process; ++i)
            local_qp.post_recv(local.memory.get_slot(slots++, 90));
    }
    for (std::size_t i = 0; i < slots; ++i) local.cq.expect_completion();
    local.memory.first(slots * 90).expect_pattern(0);
    for (RemoteEndpoint& remote : remotes) remote.finish_task();
}

constexpr EndpointConfig deep_queue_config{.cq_depth = parallel_thread_count * round_count,
                                           .queue_depth = parallel_thread_count * round_count};

TEST(threads, threads_share_sq_and_cq) {
    EndpointPair pair(deep_queue_config);
    pair.remote.store(pair.remote.memory, 0);
    int completions[parallel_thread_count * round_count] = {};
    run_in_parallel([&](std::size_t thread) {
        for (std::size_t id = thread * round_count; id < (thread + 1) * round_count; ++id) {
            pair.local.qp.post(make_fetch_add(pair.local.memory.get_word(id), pair.remote.memory, 1)
                                   .set_wr_id(id));
            const ibv_wc completion = pair.local.cq.wait_for_completion();
            CHECK(completion.status == IBV_WC_SUCCESS &&
                  completion.wr_id < parallel_thread_count * round_count);
            __atomic_add_fetch(&completions[completion.wr_id], 1, __ATOMIC_RELAXED);
        }
    });
    for (const int count : completions) CHECK_EQ(count, 1);
    CHECK_EQ(pair.remote.load(pair.remote.memory), parallel_thread_count * round_count);
}

TEST(threads, threads_share_rq_and_cq) {
    EndpointPair pair(deep_queue_config);
    pair.remote.start_task([](Endpoint& endpoint) {
        for (std::size_t i = 0; i < parallel_thread_count * round_count; ++i) {
            endpoint.memory.get_word(i).store(i);
            endpoint.qp.post(make_send(endpoint.memory.get_word(i)));
        }
        for (std::size_t i = 0; i < parallel_thread_count * round_count; ++i)
            endpoint.cq.expect_completion();
    });
    int receive_counts[parallel_thread_count * round_count] = {};
    run_in_parallel([&](std::size_t thread) {
        for (std::size_t id = thread * round_count; id < (thread + 1) * round_count; ++id) {
            pair.local.qp.post_recv(pair.local.memory.get_word(id), id);
        }
        for (std::size_t i = 0; i < round_count; ++i) {
            const std::uint64_t value =
                pair.local.memory.get_word(pair.local.cq.wait_for_completion().wr_id).load();
            CHECK(value < parallel_thread_count * round_count);
            __atomic_add_fetch(&receive_counts[value], 1, __ATOMIC_RELAXED);
        }
    });
    for (const int count : receive_counts) CHECK_EQ(count, 1);
    pair.remote.finish_task();
}

TEST(threads, threads_share_peer_with_one_qp_each) {
    constexpr std::size_t slice_bytes = 64 * kib;
    EndpointPair pair({.memory_bytes = parallel_thread_count * slice_bytes,
                       .cq_depth = parallel_thread_count * round_count});
    Qp qps[parallel_thread_count];
    for (std::size_t i = 0; i < parallel_thread_count; ++i) {
        qps[i] = pair.local.create_qp(pair.local.create_cq(4), {.queue_depth = round_count});
        pair.remote.run_task([i, qp = pair.remote.connect_new_qp(qps[i])](Endpoint& endpoint) {
            for (std::size_t n = 0; n < round_count; ++n)
                qp.post_recv(endpoint.memory.get_slot(i, slice_bytes));
        });
    }
    run_in_parallel([&](std::size_t thread) {
        const Span local_buffer = pair.local.memory.get_slot(thread, slice_bytes);
        const Span remote_buffer = pair.remote.memory.get_slot(thread, slice_bytes);
        for (std::size_t round = 0; round < round_count; ++round) {
            const Span payload = local_buffer.first(round % 25 == 0 ? slice_bytes / 2 : round);
            payload.fill_pattern(thread + round);
            qps[thread].post(
                (round % 2 == 0 ? make_send(payload) : make_rdma_write(payload, remote_buffer))
                    .set_unsignaled());
            qps[thread].post_and_wait(
                make_rdma_read(local_buffer.last(payload.size), remote_buffer));
            local_buffer.last(payload.size).expect_pattern(thread + round);
        }
    });
}

TEST(threads, threads_open_connect_and_close_concurrently) {
    run_in_parallel([](std::size_t) {
        for (int round = 0; round < 10; ++round) {
            const Endpoint endpoint({.memory_bytes = 4 * kib, .has_channel = true});
            endpoint.qp.connect(endpoint.qp.address);
            endpoint.qp.post_and_wait(
                make_rdma_write(endpoint.memory.get_word(), endpoint.memory.get_word(1)));
        }
    });
}

TEST(threads, threads_create_and_destroy_objects_in_one_pd_under_traffic) {
    EndpointPair pair;
    const Endpoint& local = pair.local;
    run_in_parallel([&](std::size_t thread) {
        for (int round = 0; round < 50; ++round) {
            if (thread == 0) expect_traffic_succeeds(local, pair.remote);
            ibv_mr* region = CHECK_OK(ibv_reg_mr(local.pd, local.memory.bytes, 64, all_access));
            ibv_qp_init_attr attributes = make_qp_init_attr(local.cq, local.cq);
            ibv_qp* qp = CHECK_OK(ibv_create_qp(local.pd, &attributes));
            CHECK_EQ(ibv_dereg_mr(region), 0);
            CHECK_EQ(ibv_destroy_qp(qp), 0);
        }
    });
}

}  // namespace
}  // namespace sanity
