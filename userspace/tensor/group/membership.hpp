// A member's connection to the launcher: collective calls, epoch state and the heartbeat thread.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "rendezvous/message_channel.hpp"
#include "tensor/group/member_config.hpp"

namespace pinbell::tensor::group {

struct EpochState {
    uint64_t epoch = 0;
    uint64_t replacements = 0;
    std::optional<std::string> last_checkpoint;
    std::optional<std::string> change_reason;  // set when this epoch has ended
};

class Membership {
public:
    Membership(const MemberConfig& config, std::function<void()> while_waiting);
    /// Sends `leave`, and waits up to a second for the pending sends to complete.
    ~Membership();

    void join();
    /// Runs a barrier or an exchange, and returns the body of the launcher's result.
    std::string run_collective(rendezvous::MessageKind kind, std::string_view note);
    void report_checkpoint(std::string_view note);
    void check_unchanged();
    EpochState get_epoch_state();

private:
    using Guard = std::unique_lock<std::mutex>;
    using CallGuard = std::unique_ptr<Membership, void (*)(Membership*)>;

    CallGuard lock_call();
    void check_not_reentered() const;
    template <class Condition>
    void wait_until(Guard& guard, Condition is_met);
    void poll_completions(Guard& guard, int timeout_ms);
    void handle_message(rendezvous::Message message);
    void send_message(Guard& guard, rendezvous::MessageKind kind, std::string_view note = {});
    void check_connected() const;
    void throw_if_changed() const;
    void run_heartbeat(const std::stop_token& stop_token, std::chrono::milliseconds interval);

    const std::function<void()> while_waiting_;
    const Device device_;
    const CompletionQueue cq_{device_, PINBELL_MIN_DEPTH};
    std::recursive_timed_mutex call_mutex_;  // serializes blocking calls; locked before mutex_
    uint32_t call_depth_ = 0;                // exceeds 1 during a call made by while_waiting_
    std::mutex mutex_;                       // guards the members below
    rendezvous::MessageChannel channel_;
    bool is_polling_ = false;  // only one thread polls the CQ, which keeps messages in order
    bool is_joining_ = false;
    EpochState epoch_state_;
    std::optional<std::string> result_;
    std::jthread heartbeat_thread_;
};

}  // namespace pinbell::tensor::group
