#include "verbs/injector.hpp"

#include <format>

#include "verbs/context.hpp"

namespace pinbell::verbs {

std::unique_ptr<Injector> Injector::create(std::string_view text) {
    try {
        FaultPlan plan = parse_fault_plan(text);
        return plan.faults.empty() ? nullptr : std::make_unique<Injector>(std::move(plan));
    } catch (const os::Error& error) {
        const std::string_view cause = error.what();
        os::log_message(os::LogLevel::off, "PINBELL_INJECT: {}", std::make_format_args(cause));
        os::throw_error(os::ErrorCause::inject_setting, EINVAL, "PINBELL_INJECT has a bad value");
    }
}

void Injector::add_context(Context& context) {
    const std::lock_guard guard(lock_);
    contexts_.insert(&context);
    for (const Fault& fault : faults_) {
        const auto* event = std::get_if<ibv_event_type>(&fault.effect);
        if (!event || fault.ordinal != 0 || fault.fraction != 0 || ordinal_ != 0) continue;
        apply_event(*event);
        context.raise_event(*event);
    }
}

void Injector::remove_context(Context& context) {
    const std::lock_guard guard(lock_);
    contexts_.erase(&context);
}

ibv_wc_status Injector::get_injected_status(uint32_t qp_number) {
    const std::lock_guard guard(lock_);
    ++ordinal_;
    ibv_wc_status status = IBV_WC_SUCCESS;
    for (const Fault& fault : faults_) {
        if (!should_inject(fault)) continue;
        os::log_warning("QP {:#x}: injecting a fault at request {}", qp_number, ordinal_);
        if (const auto* event = std::get_if<ibv_event_type>(&fault.effect)) {
            apply_event(*event);
            for (Context* context : contexts_) context->raise_event(*event);
        } else if (status == IBV_WC_SUCCESS) {
            status = *std::get_if<ibv_wc_status>(&fault.effect);
        }
    }
    if (status != IBV_WC_SUCCESS) return status;
    return has_device_failed_ ? IBV_WC_FATAL_ERR : IBV_WC_SUCCESS;
}

// mt19937_64's output is portable; that of the standard distributions is not.
bool Injector::should_inject(const Fault& fault) {
    if (fault.fraction == 0) return fault.ordinal == ordinal_;
    return static_cast<double>(random_() >> 11) * 0x1p-53 < fault.fraction;
}

void Injector::apply_event(ibv_event_type event) {
    if (event == IBV_EVENT_PORT_ERR || event == IBV_EVENT_PORT_ACTIVE)
        is_port_down_ = event == IBV_EVENT_PORT_ERR;
    if (event == IBV_EVENT_DEVICE_FATAL) has_device_failed_ = true;
}

bool Injector::is_port_down() {
    const std::lock_guard guard(lock_);
    return is_port_down_;
}

}  // namespace pinbell::verbs
