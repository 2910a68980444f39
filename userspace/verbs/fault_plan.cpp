#include "verbs/fault_plan.hpp"

#include <array>
#include <cctype>
#include <ranges>
#include <string>

#include "os/error.hpp"
#include "os/parse.hpp"
#include "os/text.hpp"

namespace pinbell::verbs {
namespace {

using os::trim;

struct Effect {
    std::string_view constant;
    decltype(Fault::effect) value;
};

#define EFFECT(constant) (Effect{#constant, constant})

constexpr std::array effects{
    EFFECT(IBV_WC_LOC_LEN_ERR),      EFFECT(IBV_WC_LOC_QP_OP_ERR),
    EFFECT(IBV_WC_LOC_PROT_ERR),     EFFECT(IBV_WC_WR_FLUSH_ERR),
    EFFECT(IBV_WC_MW_BIND_ERR),      EFFECT(IBV_WC_BAD_RESP_ERR),
    EFFECT(IBV_WC_LOC_ACCESS_ERR),   EFFECT(IBV_WC_REM_INV_REQ_ERR),
    EFFECT(IBV_WC_REM_ACCESS_ERR),   EFFECT(IBV_WC_REM_OP_ERR),
    EFFECT(IBV_WC_RETRY_EXC_ERR),    EFFECT(IBV_WC_RNR_RETRY_EXC_ERR),
    EFFECT(IBV_WC_REM_ABORT_ERR),    EFFECT(IBV_WC_FATAL_ERR),
    EFFECT(IBV_WC_RESP_TIMEOUT_ERR), EFFECT(IBV_WC_GENERAL_ERR),
    EFFECT(IBV_EVENT_DEVICE_FATAL),  EFFECT(IBV_EVENT_PORT_ERR),
    EFFECT(IBV_EVENT_PORT_ACTIVE),   EFFECT(IBV_EVENT_LID_CHANGE),
    EFFECT(IBV_EVENT_GID_CHANGE),    EFFECT(IBV_EVENT_PKEY_CHANGE),
    EFFECT(IBV_EVENT_SM_CHANGE),     EFFECT(IBV_EVENT_CLIENT_REREGISTER),
};

/// Maps IBV_WC_RETRY_EXC_ERR, retry_exc_err and Retry-Exc-Err to one string.
std::string normalize_name(std::string_view name) {
    std::string normalized;
    for (const unsigned char c : name)
        normalized += c == '-' ? '_' : static_cast<char>(std::tolower(c));
    for (const std::string_view prefix : {"ibv_wc_", "ibv_event_"}) {
        if (normalized.starts_with(prefix)) normalized.erase(0, prefix.size());
    }
    return normalized;
}

decltype(Fault::effect) parse_effect(std::string_view name) {
    std::string valid_names;
    for (const Effect& effect : effects) {
        if (normalize_name(effect.constant) == normalize_name(name)) return effect.value;
        valid_names += (valid_names.empty() ? "" : ", ") + normalize_name(effect.constant);
    }
    os::throw_error(EINVAL, "{} is not a completion status or an event; expected one of {}",
                    os::quote(name), valid_names);
}

Fault parse_fault(std::string_view item) {
    const size_t at = item.find('@');
    if (at == item.npos) {
        os::throw_error(
            EINVAL,
            "{} has no @WHEN; expected a form such as retry_exc_err@100 or retry_exc_err@1%",
            os::quote(item));
    }
    Fault fault{parse_effect(trim(item.substr(0, at)))};
    const std::string_view trigger = item.substr(at + 1);
    if (const auto ordinal = os::parse_number<uint64_t>(trim(trigger))) {
        if (ordinal == 0 && std::holds_alternative<ibv_wc_status>(fault.effect))
            os::throw_error(EINVAL, "{} has request number 0; expected at least 1",
                            os::quote(item));
        fault.ordinal = *ordinal;
        return fault;
    }
    const bool is_percent = trigger.ends_with('%');
    const std::string_view number = trim(trigger.substr(0, trigger.size() - is_percent));
    fault.fraction = os::parse_number<double>(number).value_or(0) / (is_percent ? 100 : 1);
    if (fault.fraction > 0 && fault.fraction <= 1) return fault;
    os::throw_error(EINVAL,
                    "{} is neither a request number nor a probability above 0% and up to 100%",
                    os::quote(trigger));
}

}  // namespace

FaultPlan parse_fault_plan(std::string_view text) {
    FaultPlan plan;
    for (const auto field : std::views::split(text, ',')) {
        const std::string_view item = trim(std::string_view(field));
        if (item.empty()) continue;
        if (const size_t equals = item.find('=');
            normalize_name(trim(item.substr(0, equals))) != "seed") {
            plan.faults.push_back(parse_fault(item));
        } else if (const auto seed = os::parse_number<uint64_t>(trim(item.substr(equals + 1)))) {
            plan.seed = *seed;
        } else {
            os::throw_error(EINVAL, "{} is invalid; expected an unsigned integer, as in seed=7",
                            os::quote(item));
        }
    }
    return plan;
}

}  // namespace pinbell::verbs
