// Peers are killed or stopped at random moments of set-up, traffic and teardown.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <utility>
#include <vector>

#include "harness/heap_hooks.h"
#include "harness/seeded_random.h"
#include "stress/fake_peer.h"
#include "stress/flow.h"
#include "stress/shared_object.h"
#include "verbs/fixture/resource_usage.h"

namespace sanity {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::nanoseconds;

enum Phase { setting_up, in_traffic, tearing_down, phase_count };

struct Trial {
    Flow::Plan plan;
    EndpointConfig config;  // of the survivor's QP
    EndpointConfig killed_peer_config;
    int signal;
    Phase phase;
    nanoseconds delay;  // from the start of that phase
    SharedProgress survivor;
    SharedProgress killed_peer;
    std::atomic<Phase> current_phase;
    std::atomic<Clock::time_point> signal_time;  // when the signal is due
};

// The moving average of each phase's uninterrupted duration.
using Durations = std::array<std::atomic<nanoseconds>, phase_count>;

class Victim {
public:
    Victim(Trial& trial, Durations& durations) : trial_(trial), durations_(durations) {}

    [[noreturn]] void run_phases(Span memory) {
        begin_phase(setting_up);
        {
            Endpoint self(trial_.killed_peer_config);
            trial_.killed_peer.memory = self.register_memory(memory);
            trial_.killed_peer.address = self.qp.address;
            trial_.killed_peer.has_address = true;
            self.qp.connect(trial_.survivor.address);
            Flow flow(self.qp, trial_.plan, trial_.killed_peer, trial_.survivor);
            begin_phase(in_traffic);
            const auto is_finished = [&] {
                return flow.is_complete() && trial_.survivor.success_count == Flow::slot_count;
            };
            CHECK(wait_until([&] {
                while (!is_finished() && flow.run_step()) continue;
                CHECK(!flow.has_failed());
                return is_finished();
            }));
            begin_phase(tearing_down);
        }
        begin_phase(phase_count);
        _exit(0);
    }

private:
    void begin_phase(Phase phase) {
        const Clock::time_point now = Clock::now();
        if (phase != setting_up && phase <= trial_.phase)
            durations_[phase - 1] = (7 * durations_[phase - 1].load() + (now - phase_start_)) / 8;
        phase_start_ = now;
        trial_.current_phase = phase;
        if (phase == trial_.phase && phase != phase_count) arm_signal_timer();
    }

    // A kernel timer can deliver the signal between any two instructions.
    void arm_signal_timer() const {
        sigevent event{.sigev_signo = trial_.signal, .sigev_notify = SIGEV_SIGNAL};
        timer_t timer{};
        CHECK_OK(timer_create(CLOCK_MONOTONIC, &event, &timer));
        trial_.signal_time = Clock::now() + trial_.delay;
        const long due_ns = trial_.signal_time.load().time_since_epoch().count();
        const itimerspec once{.it_value = {due_ns / std::nano::den, due_ns % std::nano::den}};
        CHECK_OK(timer_settime(timer, TIMER_ABSTIME, &once, nullptr));
    }

    Trial& trial_;
    Durations& durations_;
    Clock::time_point phase_start_;
};

class Survivor {
public:
    Survivor() {
        connect(self_, unrelated_peer_);
        expect_traffic_succeeds(self_, unrelated_peer_);
    }

    // Returns true if the signal arrived before the killed_peer exited.
    bool run_trial(bool is_calibration) {
        plan_trial(is_calibration);
        const Cq cq = self_.create_cq(64);
        const Srq srq = trial_.config.srq_depth != 0 ? self_.create_srq(16) : Srq();
        const Qp qp = self_.create_qp(cq, cq, trial_.config, srq);
        const Span memory = self_.register_memory(memory_);
        trial_.survivor.memory = memory;
        trial_.survivor.address = qp.address;
        qp.connect({}, IBV_QPS_INIT);
        Flow flow(qp, trial_.plan, trial_.survivor, trial_.killed_peer);

        was_signaled_ = has_ended_ = false;
        if ((killed_peer_ = CHECK_OK(fork())) == 0)
            Victim(trial_, durations_).run_phases(killed_peer_memory_);
        CHECK(wait_until(
            [&] { return trial_.killed_peer.has_address || poll_killed_peer_status(); }));
        if (trial_.killed_peer.has_address) post_until_failure(qp, flow);
        CHECK(wait_until([&] { return poll_killed_peer_status(); }));
        flow.verify_results();
        for (const void* object :
             std::initializer_list<const void*>{qp.raw, srq.raw, memory.mr, cq.raw}) {
            if (object != nullptr) self_.destroy(object);
        }
        return was_signaled_;
    }

    void print_report() {
        std::printf(
            "      killed in set-up, traffic, teardown: %zu, %zu, %zu; stopped: %zu, %zu, %zu\n",
            kill_counts_[0], kill_counts_[1], kill_counts_[2], stop_counts_[0], stop_counts_[1],
            stop_counts_[2]);
        if (delays_.empty()) return;
        std::ranges::sort(delays_);
        const auto get_quantile_ms = [&](double quantile) {
            return std::chrono::duration<double, std::milli>(
                       delays_[quantile * (delays_.size() - 1)])
                .count();
        };
        std::printf(
            "      from SIGKILL to an error completion: median %.2f ms, 99%% %.2f ms, worst %.2f "
            "ms\n",
            get_quantile_ms(0.5), get_quantile_ms(0.99), get_quantile_ms(1));
    }

    void reserve(std::size_t trials) { delays_.reserve(trials); }

private:
    void plan_trial(bool is_calibration) {
        new (&trial_) Trial();
        trial_.plan.pattern = random_.draw_below(10'000);
        for (std::size_t& size : trial_.plan.sizes)
            size = 7 + random_.draw_size(Flow::slot_bytes - 7);
        // With an infinite timeout, only peer exit can fail a request.
        for (EndpointConfig* config : {&trial_.config, &trial_.killed_peer_config})
            *config = {
                .memory_bytes = kib, .timeout = 0, .srq_depth = random_.is_one_in(4) ? 16U : 0U};
        trial_.signal = random_.is_one_in(3) ? SIGSTOP : SIGKILL;
        trial_.phase =
            is_calibration ? phase_count : static_cast<Phase>(random_.draw_below(phase_count));
        if (!is_calibration)
            trial_.delay =
                nanoseconds(random_.draw_below(durations_[trial_.phase].load().count() + 1));
        Flow::initialize_memory(memory_, trial_.plan);
        Flow::initialize_memory(killed_peer_memory_, trial_.plan);
    }

    void post_until_failure(const Qp& qp, Flow& flow) {
        for (const ibv_qp_state state : {IBV_QPS_RTR, IBV_QPS_RTS})
            qp.modify(qp.make_transition(state, trial_.killed_peer.address));
        const Clock::time_point connected = Clock::now();
        std::uint64_t steps = 0;
        harness::Deadline deadline;
        while (!flow.has_failed()) {
            const bool made_progress = flow.run_step();
            if (++steps % 64 == 0) poll_killed_peer_status();
            if (!made_progress || flow.is_complete()) CHECK(deadline.back_off());
        }
        const Clock::time_point signal_time = trial_.signal_time;
        if (trial_.signal == SIGKILL && trial_.current_phase < tearing_down)
            delays_.push_back(Clock::now() - std::max(signal_time, connected));
    }

    // Returns true once the killed_peer has exited. If it is stopped, checks that an unrelated peer
    // is unaffected, then resumes or kills it.
    bool poll_killed_peer_status() {
        int status = 0;
        if (has_ended_ || CHECK_OK(waitpid(killed_peer_, &status, WNOHANG | WUNTRACED)) == 0)
            return has_ended_;
        const Phase phase = std::min(trial_.current_phase.load(), tearing_down);
        if (WIFSTOPPED(status)) {
            ++stop_counts_[phase];
            was_signaled_ = true;
            expect_traffic_succeeds(self_, unrelated_peer_);
            CHECK_OK(kill(killed_peer_, random_.pick_value({SIGCONT, SIGKILL})));
            return false;
        }
        CHECK(status == 0 || status == SIGKILL);
        if (status == SIGKILL && !std::exchange(was_signaled_, true)) ++kill_counts_[phase];
        return has_ended_ = true;
    }

    // The killed_peer's memory is a shared mapping, so that it can be checked after the killed_peer
    // exits.
    Span map_shared_memory() {
        if (settings.memory == MemoryKind::memfd) return self_.map_memory(Flow::memory_bytes);
        auto& bytes = make_shared_between_processes<std::array<char, Flow::memory_bytes>>();
        return make_span(&bytes, sizeof bytes);
    }

    harness::SeededRandom random_;
    Trial& trial_ = make_shared_between_processes<Trial>();
    Durations& durations_ = make_shared_between_processes<Durations>();
    RemoteEndpoint unrelated_peer_;
    Endpoint self_;
    Span memory_ = self_.map_memory(Flow::memory_bytes);
    Span killed_peer_memory_ = map_shared_memory();
    pid_t killed_peer_ = 0;
    bool was_signaled_ = false;
    bool has_ended_ = false;
    std::array<std::size_t, phase_count> kill_counts_{};
    std::array<std::size_t, phase_count> stop_counts_{};
    std::vector<Clock::duration> delays_;
};

TEST(kills, signal_at_any_time_loses_no_completion_or_data_and_leaks_nothing) {
    skip_unless_pinbell("other devices detect peer exit only by a timeout");
    const std::uint64_t signal_count = harness::get_round_count(200);
    const int files_before = count_directory_entries(get_socket_directory());
    Survivor survivor;
    survivor.reserve(2 * signal_count);
    for (int i = 0; i < 16; ++i) survivor.run_trial(true);
    const ResourceUsage before;
    const std::int64_t blocks_before = harness::count_heap_blocks();

    for (std::uint64_t done = 0; done < signal_count;) {
        const ScopedTrace trace("after %lu signals", done);
        done += survivor.run_trial(false) ? 1 : 0;
    }
    survivor.print_report();
    std::fflush(stdout);
    expect_usage_at_most(before);
    CHECK(wait_until([&] { return harness::count_heap_blocks() <= blocks_before + 16; }));
    // This process's socket, the unrelated peer's, and those of the last killed_peers, which the
    // next process to start removes.
    CHECK_LE(count_directory_entries(get_socket_directory()), files_before + 4);
}

}  // namespace
}  // namespace sanity
