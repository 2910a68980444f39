// Executes a fault plan, counting the send WRs of all QPs of this process.
#pragma once

#include <memory>
#include <mutex>
#include <random>
#include <set>

#include "verbs/fault_plan.hpp"

namespace pinbell::verbs {

class Context;

class Injector {
public:
    /// Null if `text` names no fault. Invalid text is printed at any log level, and throws.
    static std::unique_ptr<Injector> create(std::string_view text);

    explicit Injector(FaultPlan plan) : faults_(std::move(plan.faults)), random_(plan.seed) {}

    /// Added contexts receive the injected events.
    void add_context(Context& context);
    void remove_context(Context& context);

    /// Counts a WR, and returns the status with which it must fail, or IBV_WC_SUCCESS.
    ibv_wc_status get_injected_status(uint32_t qp_number);
    bool is_port_down();

private:
    bool should_inject(const Fault& fault);
    void apply_event(ibv_event_type event);

    const std::vector<Fault> faults_;
    std::mutex lock_;  // guards the rest; taken before an event queue's lock
    std::mt19937_64 random_;
    std::set<Context*> contexts_;
    uint64_t ordinal_ = 0;
    bool is_port_down_ = false;
    bool has_device_failed_ = false;
};

}  // namespace pinbell::verbs
