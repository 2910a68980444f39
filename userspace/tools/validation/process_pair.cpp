#include "process_pair.hpp"

#include "bandwidth.hpp"
#include "failure.hpp"
#include "latency.hpp"
#include "module_check.hpp"
#include "verification.hpp"

namespace pinbell::validation {
namespace {

struct Step {
    enum class Kind { use_buffers, run_trial, verify, finish } kind;
    Memory memory;
    Layout layout;
    Trial trial;
};

// Both processes execute every step.
Seconds execute_step(Participant& participant, const Step& step) {
    Seconds elapsed{};
    switch (step.kind) {
        case Step::Kind::use_buffers:
            participant.replace_buffer(step.memory, step.layout);
            break;
        case Step::Kind::run_trial:
            elapsed =
                (step.trial.metric == Metric::bandwidth ? run_bandwidth_trial : run_latency_trial)(
                    participant, step.trial);
            break;
        case Step::Kind::verify:
            verify_operation(participant, step.trial.operation);
            break;
        case Step::Kind::finish:
            break;
    }
    participant.wait_at_barrier();
    return elapsed;
}

Seconds run_step_as_initiator(Participant& participant, const Step& step) {
    participant.get_peer().send(step);
    return execute_step(participant, step);
}

void run_steps_as_target(Participant& participant) {
    Step step{};
    do {
        step = participant.get_peer().receive<Step>();
        execute_step(participant, step);
    } while (step.kind != Step::Kind::finish);
}

size_t get_max_buffer_bytes(const Options& options) {
    size_t largest = module_check_layout.get_total_bytes();
    for (const size_t size : options.sizes) {
        largest = std::max(largest, Layout{size, options.offset_bytes}.get_total_bytes());
    }
    return largest;
}

}  // namespace

void ProcessPair::run(const Options& options, const std::function<void(ProcessPair&)>& work) {
    SharedArea shared_area(get_max_buffer_bytes(options));
    PeerProcess target = PeerProcess::start([&](PeerProcess& initiator) {
        Participant participant(Role::target, initiator, shared_area, options);
        run_steps_as_target(participant);
    });
    Participant participant(Role::initiator, target, shared_area, options);
    try {
        ProcessPair pair(participant);
        work(pair);
    } catch (const CompletionFailure& failure) {
        const std::string exit_reason = target.get_exit_reason();
        throw Failure("{}{}{}", failure.what(), exit_reason.empty() ? "" : "; ", exit_reason);
    }
    run_step_as_initiator(participant, {.kind = Step::Kind::finish});
    target.join();
}

void ProcessPair::use_buffers(Memory memory, const Layout& layout) {
    run_step_as_initiator(participant_,
                          {.kind = Step::Kind::use_buffers, .memory = memory, .layout = layout});
}

Seconds ProcessPair::run_trial(const Trial& trial) {
    participant_.get_shared_area().get_counters().produced = 0;
    participant_.get_shared_area().get_counters().consumed = 0;
    return run_step_as_initiator(participant_, {.kind = Step::Kind::run_trial, .trial = trial});
}

void ProcessPair::verify_every_operation() {
    for (const Operation operation : verbs_operations) {
        run_step_as_initiator(participant_,
                              {.kind = Step::Kind::verify, .trial = {.operation = operation}});
    }
}

}  // namespace pinbell::validation
