#include "verbs/qp_state_machine.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <format>

#include "os/error.hpp"
#include "verbs/limits.hpp"

namespace pinbell::verbs {
namespace {

struct Transition {
    ibv_qp_state from;
    ibv_qp_state to;
    int required;
    int optional;
};

constexpr int access_attributes = IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY;
constexpr int port_attributes = IBV_QP_PKEY_INDEX | IBV_QP_PORT | access_attributes;
constexpr int retry_attributes =
    IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr int rts_attributes =
    access_attributes | IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE | IBV_QP_MIN_RNR_TIMER;

/// The transition table lists the attributes of all QP types; this mask selects those of one.
int get_valid_attribute_mask(ibv_qp_type type) {
    if (type == IBV_QPT_RC) return ~IBV_QP_QKEY;
    if (type == IBV_QPT_UC)
        return ~(IBV_QP_QKEY | retry_attributes | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY | IBV_QP_SQ_PSN | IBV_QP_CUR_STATE |
           IBV_QP_EN_SQD_ASYNC_NOTIFY;
}

/// Besides these, any state may go to RESET, and any but RESET to ERR.
constexpr std::array<Transition, 9> transitions{{
    {IBV_QPS_RESET, IBV_QPS_INIT, port_attributes, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, port_attributes},
    {IBV_QPS_INIT, IBV_QPS_RTR,
     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
         IBV_QP_MIN_RNR_TIMER,
     IBV_QP_ALT_PATH | access_attributes | IBV_QP_PKEY_INDEX},
    {IBV_QPS_RTR, IBV_QPS_RTS, retry_attributes | IBV_QP_SQ_PSN, rts_attributes | IBV_QP_CUR_STATE},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, rts_attributes | IBV_QP_CUR_STATE},
    {IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
    {IBV_QPS_SQD, IBV_QPS_RTS, 0, rts_attributes | IBV_QP_CUR_STATE},
    {IBV_QPS_SQD, IBV_QPS_SQD, 0,
     rts_attributes | port_attributes | retry_attributes | IBV_QP_AV | IBV_QP_MAX_DEST_RD_ATOMIC},
    {IBV_QPS_SQE, IBV_QPS_RTS, 0, access_attributes | IBV_QP_CUR_STATE},
}};

struct Attribute {
    int bit;
    const char* bit_name;
    const char* name;
    size_t offset;
    size_t size;
    uint32_t min;
    uint32_t max;
};

#define ATTRIBUTE(bit, field, min, max)                                                       \
    Attribute {                                                                               \
        bit, #bit, #field, offsetof(ibv_qp_attr, field), sizeof(ibv_qp_attr::field), min, max \
    }

constexpr std::array attribute_table{
    ATTRIBUTE(IBV_QP_CUR_STATE, cur_qp_state, IBV_QPS_RESET, IBV_QPS_ERR),
    ATTRIBUTE(IBV_QP_EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify, 0, UINT32_MAX),
    ATTRIBUTE(IBV_QP_ACCESS_FLAGS, qp_access_flags, 0, UINT32_MAX),
    ATTRIBUTE(IBV_QP_PKEY_INDEX, pkey_index, 0, 0),
    ATTRIBUTE(IBV_QP_PORT, port_num, port_number, port_number),
    ATTRIBUTE(IBV_QP_QKEY, qkey, 0, UINT32_MAX),
    ATTRIBUTE(IBV_QP_AV, ah_attr, 0, UINT32_MAX),
    ATTRIBUTE(IBV_QP_PATH_MTU, path_mtu, IBV_MTU_256, IBV_MTU_4096),
    ATTRIBUTE(IBV_QP_TIMEOUT, timeout, 0, 31),
    ATTRIBUTE(IBV_QP_RETRY_CNT, retry_cnt, 0, max_retries),
    ATTRIBUTE(IBV_QP_RNR_RETRY, rnr_retry, 0, max_retries),
    ATTRIBUTE(IBV_QP_RQ_PSN, rq_psn, 0, UINT32_MAX),
    ATTRIBUTE(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic, 0, max_reads_in_flight),
    ATTRIBUTE(IBV_QP_ALT_PATH, alt_ah_attr, 0, UINT32_MAX),
    ATTRIBUTE(IBV_QP_ALT_PATH, alt_pkey_index, 0, UINT32_MAX),
    ATTRIBUTE(IBV_QP_ALT_PATH, alt_port_num, 0, UINT32_MAX),
    ATTRIBUTE(IBV_QP_ALT_PATH, alt_timeout, 0, UINT32_MAX),
    ATTRIBUTE(IBV_QP_MIN_RNR_TIMER, min_rnr_timer, 0, 31),
    ATTRIBUTE(IBV_QP_SQ_PSN, sq_psn, 0, UINT32_MAX),
    ATTRIBUTE(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, 0, max_reads_in_flight),
    ATTRIBUTE(IBV_QP_PATH_MIG_STATE, path_mig_state, IBV_MIG_MIGRATED, IBV_MIG_ARMED),
    ATTRIBUTE(IBV_QP_DEST_QPN, dest_qp_num, 0, 0xffffff),
};

const char* get_state_name(ibv_qp_state state) {
    constexpr std::array names{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
    return static_cast<size_t>(state) < names.size() ? names[state] : "an unknown state";
}

std::string get_first_attribute_name(int mask) {
    const auto* found = std::ranges::find_if(
        attribute_table, [&](const Attribute& attribute) { return (mask & attribute.bit) != 0; });
    return found != attribute_table.end() ? found->bit_name : std::format("mask {:#x}", mask);
}

Transition find_transition(ibv_qp_state from, ibv_qp_state to) {
    if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET))
        return {from, to, 0, 0};
    const auto* found = std::ranges::find_if(transitions, [&](const Transition& transition) {
        return transition.from == from && transition.to == to;
    });
    if (found == transitions.end())
        os::throw_error(EINVAL, "the QP transition from {} to {} is invalid", get_state_name(from),
                        get_state_name(to));
    return *found;
}

void check_value(const Attribute& attribute, const ibv_qp_attr& attr) {
    static_assert(std::endian::native == std::endian::little);
    uint32_t value = 0;
    if (attribute.size > sizeof value) return;
    std::memcpy(&value, reinterpret_cast<const std::byte*>(&attr) + attribute.offset,
                attribute.size);
    if (value < attribute.min || value > attribute.max) {
        os::throw_error(EINVAL, "{} is {}; expected {} to {}", attribute.name, value, attribute.min,
                        attribute.max);
    }
}

}  // namespace

ibv_qp_state check_transition(ibv_qp_type type, ibv_qp_state current, const ibv_qp_attr& attr,
                              int mask) {
    Transition transition =
        find_transition(current, (mask & IBV_QP_STATE) != 0 ? attr.qp_state : current);
    transition.required &= get_valid_attribute_mask(type);
    transition.optional &= get_valid_attribute_mask(type);
    if (const int missing = transition.required & ~mask) {
        os::throw_error(EINVAL, "the transition from {} to {} requires {}",
                        get_state_name(transition.from), get_state_name(transition.to),
                        get_first_attribute_name(missing));
    }
    if (const int extra = mask & ~(transition.required | transition.optional | IBV_QP_STATE)) {
        os::throw_error(EINVAL, "the transition from {} to {} does not accept {}",
                        get_state_name(transition.from), get_state_name(transition.to),
                        get_first_attribute_name(extra));
    }
    for (const Attribute& attribute : attribute_table) {
        if ((mask & attribute.bit) != 0) check_value(attribute, attr);
    }
    if ((mask & IBV_QP_CUR_STATE) != 0 && attr.cur_qp_state != current) {
        os::throw_error(EINVAL, "cur_qp_state is {}, but the QP is in {}",
                        get_state_name(attr.cur_qp_state), get_state_name(current));
    }
    return transition.to;
}

void merge_attributes(ibv_qp_attr& attributes, const ibv_qp_attr& attr, int mask) {
    for (const Attribute& attribute : attribute_table) {
        if ((mask & attribute.bit) == 0) continue;
        std::memcpy(reinterpret_cast<std::byte*>(&attributes) + attribute.offset,
                    reinterpret_cast<const std::byte*>(&attr) + attribute.offset, attribute.size);
    }
    attributes.rq_psn &= psn_mask;
    attributes.sq_psn &= psn_mask;
}

}  // namespace pinbell::verbs
