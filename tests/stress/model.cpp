// Seeded random verbs programs in three processes, checked against a sequential model.
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <utility>

#include "stress/model/model_process.h"
#include "stress/model/remapping.h"
#include "stress/shared_object.h"

namespace sanity::model {
namespace {

constexpr EndpointConfig model_config{.memory_bytes = memory_bytes, .inline_bytes = inline_bytes};

// Soft-RoCE stalls on some batches that must wait for a receive. It also reports a bad lkey as
// another error, sometimes on an earlier request.
void avoid_soft_roce_defects(Batch& batch) {
    batch.early_receive_count = batch.count;
    if (batch.valid_count == batch.count ||
        batch.requests[batch.valid_count].injected_error != InjectedError::stale_lkey)
        return;
    batch.requests[batch.valid_count].injected_error = InjectedError::none;
    batch.valid_count = batch.count;
}

class ModelRunner {
public:
    ModelRunner() {
        for (std::size_t process = 0; process < process_count; ++process)
            initialize_process(process);
        for (std::size_t connection = 0; connection < connection_count; ++connection)
            create_connection(connection);
    }

    void run_round() {
        ++shared_state_.round_number;
        plan_next_round();
        for (const auto step : {&ModelProcess::post_early_receives, &ModelProcess::run_round,
                                &ModelProcess::verify_round}) {
            for (std::size_t process = 0; process < process_count; ++process) {
                remotes_[process].start_task(
                    [=, shared_state = &shared_state_](Endpoint& endpoint) {
                        (ModelProcess(*shared_state, process, endpoint).*step)();
                    });
            }
            for (RemoteEndpoint& remote : remotes_) remote.finish_task();
        }
        change_objects();
    }

private:
    void initialize_process(std::size_t process) {
        SharedState::Process& state = shared_state_.processes[process];
        random_.fill_bytes(state.expected.data(), memory_bytes);
        remotes_[process].run_task([bytes = &state.expected](Endpoint& endpoint) {
            std::ranges::copy(*bytes, endpoint.memory.bytes);
        });
        register_memory(process);
    }

    void register_memory(std::size_t process) {
        SharedState::Process& state = shared_state_.processes[process];
        state.local_only = remotes_[process].run_task([old = state.local_only](Endpoint& endpoint) {
            const Span new_region =
                endpoint.register_memory(endpoint.memory, IBV_ACCESS_LOCAL_WRITE);
            if (old.mr != nullptr) endpoint.destroy(old.mr);
            return new_region;
        });
        for (std::size_t lane = 0; lane < lane_count; ++lane) register_lane(process, lane);
        register_lane(process, 0);  // leaves a stale key
    }

    // One of the old regions stays registered.
    void remap_memory(std::size_t process) {
        SharedState::Process& state = shared_state_.processes[process];
        const Remapping method =
            random_.pick_value({Remapping::map_over, Remapping::unmap_first, Remapping::move_over});
        remotes_[process].run_task([=, old = state.unmapped](Endpoint& endpoint) {
            if (old.mr != nullptr) endpoint.destroy(old.mr);
            replace_pages(endpoint.memory, method);
        });
        state.unmapped = std::exchange(state.lanes[random_.draw_below(lane_count)], {});
        register_memory(process);
    }

    void reprotect_memory(std::size_t process) {
        const std::size_t offset = random_.draw_below(memory_bytes);
        const std::size_t length = random_.draw_size(memory_bytes - offset);
        remotes_[process].run_task(
            [=, protection = random_.pick_value({PROT_NONE, PROT_READ})](Endpoint& endpoint) {
                protect_and_restore(endpoint.memory.subspan(offset, length), protection);
            });
    }

    // Replaces some stale keys by those of regions whose pages were unmapped.
    void use_unmapped_region(std::size_t connection) {
        Batch& batch = shared_state_.round.batches[connection];
        if (batch.valid_count == batch.count || !is_pinbell_device() || random_.is_one_in(3))
            return;
        const auto has_unmapped = [&](std::size_t process) {
            return shared_state_.processes[process].unmapped.size != 0;
        };
        InjectedError& injected_error = batch.requests[batch.valid_count].injected_error;
        if (injected_error == InjectedError::stale_lkey && has_unmapped(get_sender(connection)))
            injected_error = InjectedError::unmapped_lkey;
        if (injected_error == InjectedError::stale_rkey && has_unmapped(get_receiver(connection)) &&
            !are_pages_pinned())
            injected_error = InjectedError::unmapped_rkey;
    }

    void register_lane(std::size_t process, std::size_t lane) {
        SharedState::Process& state = shared_state_.processes[process];
        const Span old = state.lanes[lane];
        const std::uint64_t iova_offset = random_.is_one_in(2) ? 0 : random_.draw_size(1000) * mib;
        state.lanes[lane] = remotes_[process].run_task([=](Endpoint& endpoint) {
            const Span bytes = endpoint.memory.subspan(get_lane_offset(lane), lane_bytes);
            // Register before deregistering, so that no device reuses the old key.
            const Span new_region = endpoint.register_at_iova(bytes, bytes.address + iova_offset);
            if (old.mr != nullptr) endpoint.destroy(old.mr);
            return new_region;
        });
        state.stale_key = old.rkey;
    }

    void create_connection(std::size_t connection) {
        SharedState::Connection& qp_pair = shared_state_.connections[connection];
        EndpointConfig config = model_config;
        // Soft-RoCE's builders use the first SGE's length for every SGE of a list.
        config.uses_builders = random_.is_one_in(4) && is_pinbell_device();
        qp_pair.sender = remotes_[get_sender(connection)].run_task(
            [=](Endpoint& endpoint) { return endpoint.create_qp(endpoint.cq, config); });
        RemoteEndpoint& receiver = remotes_[get_receiver(connection)];
        qp_pair.srq = random_.is_one_in(3) ? receiver.run_task([](Endpoint& endpoint) {
            return endpoint.create_srq(model_config.queue_depth);
        })
                                           : Srq();
        qp_pair.receiver = receiver.run_task([srq = qp_pair.srq](Endpoint& endpoint) {
            return endpoint.create_qp(endpoint.cq, endpoint.cq, model_config, srq);
        });
        connect_qps(connection);
    }

    void connect_qps(std::size_t connection) {
        const Qp sender = shared_state_.connections[connection].sender;
        const Qp receiver = shared_state_.connections[connection].receiver;
        remotes_[get_sender(connection)].run_task(
            [=](Endpoint&) { sender.connect(receiver.address); });
        remotes_[get_receiver(connection)].run_task(
            [=](Endpoint&) { receiver.connect(sender.address); });
    }

    void recreate_connection(std::size_t connection) {
        const SharedState::Connection qp_pair = shared_state_.connections[connection];
        RemoteEndpoint& sender = remotes_[get_sender(connection)];
        RemoteEndpoint& receiver = remotes_[get_receiver(connection)];
        if (random_.is_one_in(2)) {
            sender.run_task([=](Endpoint&) { qp_pair.sender.set_state(IBV_QPS_RESET); });
            receiver.run_task([=](Endpoint&) { qp_pair.receiver.set_state(IBV_QPS_RESET); });
            return connect_qps(connection);
        }
        sender.destroy(qp_pair.sender.raw);
        receiver.destroy(qp_pair.receiver.raw);
        if (qp_pair.srq.raw != nullptr) receiver.destroy(qp_pair.srq.raw);
        create_connection(connection);
    }

    void plan_next_round() {
        plan_round(shared_state_.round, random_);
        shared_state_.finished_count = 0;
        for (std::size_t connection = 0; connection < connection_count; ++connection) {
            SharedState::Connection& qp_pair = shared_state_.connections[connection];
            Batch& batch = shared_state_.round.batches[connection];
            // Devices differ in which SRQ WQEs a failure consumes, so an SRQ gets no injected
            // error.
            plan_batch(batch, qp_pair.srq.raw == nullptr, random_);
            if (!is_pinbell_device()) avoid_soft_roce_defects(batch);
            use_unmapped_region(connection);
            execute_batch(batch, shared_state_.processes[get_sender(connection)].expected,
                          shared_state_.processes[get_receiver(connection)].expected);
            qp_pair.next_sent = qp_pair.next_received = 0;
        }
    }

    void change_objects() {
        for (std::size_t connection = 0; connection < connection_count; ++connection) {
            const Batch& batch = shared_state_.round.batches[connection];
            if (batch.valid_count != batch.count || random_.is_one_in(30))
                recreate_connection(connection);
        }
        const std::size_t process = random_.draw_below(process_count);
        if (random_.is_one_in(2)) register_lane(process, random_.draw_below(lane_count));
        if (random_.is_one_in(8)) remap_memory(process);
        if (random_.is_one_in(3)) reprotect_memory(process);
        if (!random_.is_one_in(10)) return;
        remotes_[process].run_task(
            [depth = 128 + static_cast<int>(random_.draw_below(500))](Endpoint& endpoint) {
                CHECK_EQ(ibv_resize_cq(endpoint.cq.raw, depth), 0);
            });
    }

    harness::SeededRandom random_;
    SharedState& shared_state_ = make_shared_between_processes<SharedState>();
    std::array<RemoteEndpoint, process_count> remotes_{
        RemoteEndpoint(model_config), RemoteEndpoint(model_config), RemoteEndpoint(model_config)};
};

TEST(model, random_programs_match_sequential_model) {
    ModelRunner runner;
    for (std::uint64_t remaining = harness::get_round_count(200); remaining != 0; --remaining)
        runner.run_round();
}

}  // namespace
}  // namespace sanity::model
