#include "tensor/group/membership.hpp"

#include <algorithm>
#include <array>

#include "os/protocol.hpp"
#include "tensor/errors.hpp"

namespace pinbell::tensor::group {
namespace {

using rendezvous::MessageHeader;
using rendezvous::MessageKind;
using rendezvous::SendBuffer;

/// The launcher accepts one connection at a time, and 1000 members may dial at once.
constexpr int dial_timeout_ms = 120'000;
constexpr int poll_interval_ms = 100;
constexpr int max_leave_poll_count = 10;

}  // namespace

Membership::Membership(const MemberConfig& config, std::function<void()> while_waiting)
    : while_waiting_(std::move(while_waiting)),
      device_(config.launcher.get_local_device().c_str()),
      channel_(device_, cq_, 1, rendezvous::get_max_list_bytes(config.size)) {
    rendezvous::LauncherHello launcher_hello{};
    config.launcher.dial(channel_.get_qp(), "the launcher has exited",
                         {sizeof(pinbell_meeting), &config.hello, sizeof config.hello,
                          &launcher_hello, sizeof launcher_hello},
                         dial_timeout_ms);
    os::check_protocol_version<Unavailable>("launcher", launcher_hello.protocol,
                                            rendezvous::protocol_version);
    heartbeat_thread_ = std::jthread([this, launcher_hello](const std::stop_token& stop_token) {
        run_heartbeat(stop_token, std::chrono::milliseconds(launcher_hello.heartbeat_ms));
    });
}

Membership::~Membership() {
    heartbeat_thread_ = {};
    try {
        Guard guard(mutex_);
        channel_.send(std::make_shared<SendBuffer>(device_, MessageHeader{MessageKind::leave}, ""));
        for (int poll_count = 0; poll_count < max_leave_poll_count && !channel_.is_idle() &&
                                 !channel_.is_disconnected();
             ++poll_count)
            poll_completions(guard, poll_interval_ms);
    } catch (const std::exception&) {
        // The device has failed; the launcher still detects the disconnection.
    }
}

void Membership::join() {
    const auto call_guard = lock_call();
    check_not_reentered();
    Guard guard(mutex_);
    if (!is_joining_) {
        send_message(guard, MessageKind::join);
        is_joining_ = true;
        if (!epoch_state_.change_reason) epoch_state_.change_reason = "this member called reform()";
    }
    wait_until(guard, [&] { return !is_joining_; });
}

std::string Membership::run_collective(MessageKind kind, std::string_view note) {
    const auto call_guard = lock_call();
    check_not_reentered();
    Guard guard(mutex_);
    throw_if_changed();
    result_.reset();
    send_message(guard, kind, note);
    try {
        wait_until(guard, [&] { return result_ || epoch_state_.change_reason; });
    } catch (...) {
        if (!guard) guard.lock();
        if (!epoch_state_.change_reason)
            epoch_state_.change_reason = "this member cancelled a blocking call";
        throw;
    }
    // A result takes precedence over a later group change, since the other members received it too.
    if (!result_) throw_if_changed();
    return std::move(result_).value_or("");
}

void Membership::report_checkpoint(std::string_view note) {
    const auto call_guard = lock_call();
    Guard guard(mutex_);
    send_message(guard, MessageKind::checkpoint, note);
    // Waits for delivery: after the return, the caller may delete the previous checkpoint and
    // crash.
    wait_until(guard, [&] { return channel_.is_idle(); });
    check_connected();
}

void Membership::check_unchanged() {
    Guard guard(mutex_);
    if (!is_polling_) poll_completions(guard, 0);
    throw_if_changed();
}

EpochState Membership::get_epoch_state() {
    const Guard guard(mutex_);
    return epoch_state_;
}

Membership::CallGuard Membership::lock_call() {
    while (!call_mutex_.try_lock_for(std::chrono::milliseconds(poll_interval_ms))) {
        if (while_waiting_) while_waiting_();
    }
    ++call_depth_;
    return {this, [](Membership* self) {
                --self->call_depth_;
                self->call_mutex_.unlock();
            }};
}

void Membership::check_not_reentered() const {
    if (call_depth_ > 1) throw_formatted("this thread is already blocked in a group call");
}

template <class Condition>
void Membership::wait_until(Guard& guard, Condition is_met) {
    using Clock = std::chrono::steady_clock;
    for (auto last_call = Clock::now(); !is_met();) {
        check_connected();
        poll_completions(guard, poll_interval_ms);
        if (!while_waiting_ ||
            Clock::now() - last_call < std::chrono::milliseconds(poll_interval_ms))
            continue;
        guard.unlock();
        while_waiting_();
        guard.lock();
        last_call = Clock::now();
    }
}

/// A nonzero `timeout_ms` requires call_mutex_, and releases `guard` during the wait.
void Membership::poll_completions(Guard& guard, int timeout_ms) {
    std::array<ibv_wc, rendezvous::MessageChannel::max_completion_count> completions;
    is_polling_ = true;
    if (timeout_ms != 0) guard.unlock();
    const int count = pinbell_wait(cq_.get(), completions.size(), completions.data(), timeout_ms);
    if (!guard) guard.lock();
    is_polling_ = false;
    if (count < 0 && count != -ETIMEDOUT) throw Error(-count);
    for (const ibv_wc& completion : std::span(completions).first(std::max(count, 0))) {
        if (auto message = channel_.handle_completion(completion))
            handle_message(std::move(*message));
    }
}

void Membership::handle_message(rendezvous::Message message) {
    if (message.header.kind == MessageKind::formed) {
        epoch_state_ = {message.header.epoch, message.header.replacements};
        for (std::string& note : rendezvous::split_notes(message.body))
            epoch_state_.last_checkpoint = std::move(note);
        is_joining_ = false;
    } else if (message.header.kind == MessageKind::result) {
        result_ = std::move(message.body);
    } else {
        epoch_state_.change_reason = std::move(message.body);
    }
}

void Membership::send_message(Guard& guard, MessageKind kind, std::string_view note) {
    wait_until(guard, [&] { return channel_.can_send(); });
    channel_.send(
        std::make_shared<SendBuffer>(device_, MessageHeader{kind, 0, epoch_state_.epoch}, note));
    check_connected();
}

void Membership::check_connected() const {
    if (channel_.is_disconnected())
        throw_formatted<Unavailable>("the launcher has exited, or has replaced this member");
}

void Membership::throw_if_changed() const {
    check_connected();
    if (epoch_state_.change_reason)
        throw_formatted<GroupChanged>("group changed: {}", *epoch_state_.change_reason);
}

void Membership::run_heartbeat(const std::stop_token& stop_token,
                               std::chrono::milliseconds interval) try {
    std::condition_variable_any sleeper;
    Guard guard(mutex_);
    while (!sleeper.wait_for(guard, stop_token, interval,
                             [&] { return stop_token.stop_requested(); })) {
        if (!is_polling_) poll_completions(guard, 0);
        // A pending send serves as the heartbeat.
        if (channel_.is_idle())
            channel_.send(
                std::make_shared<SendBuffer>(device_, MessageHeader{MessageKind::heartbeat}, ""));
    }
} catch (const std::exception&) {
    // The device has failed. The next call throws, and the launcher's heartbeat timeout expires.
}

}  // namespace pinbell::tensor::group
