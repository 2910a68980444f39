// The private table through which the preload reaches the connection manager.
#pragma once

#include <rdma/rdma_verbs.h>

// RDMACM_1.4, which older headers lack.
extern "C" {
int rdma_resolve_addrinfo(rdma_cm_id*, const char*, const char*, const rdma_addrinfo*);
int rdma_query_addrinfo(rdma_cm_id*, rdma_addrinfo**);
int rdma_write_cm_event(rdma_cm_id*, rdma_cm_event_type, int, uint64_t);
}

// clang-format off
#define PINBELL_CM_CALLS(CALL)                                                                   \
    CALL(get_devices) CALL(free_devices)                                                         \
    CALL(create_event_channel) CALL(destroy_event_channel)                                       \
    CALL(get_cm_event) CALL(ack_cm_event) CALL(write_cm_event)                                   \
    CALL(create_id) CALL(destroy_id) CALL(migrate_id) CALL(set_option)                           \
    CALL(create_ep) CALL(destroy_ep) CALL(get_request)                                           \
    CALL(bind_addr) CALL(resolve_addr) CALL(resolve_route) CALL(listen)                          \
    CALL(resolve_addrinfo) CALL(query_addrinfo)                                                  \
    CALL(connect) CALL(accept) CALL(reject) CALL(reject_ece) CALL(establish) CALL(notify)        \
    CALL(disconnect) CALL(set_local_ece) CALL(get_remote_ece)                                    \
    CALL(init_qp_attr) CALL(create_qp) CALL(create_qp_ex) CALL(destroy_qp)                       \
    CALL(create_srq) CALL(create_srq_ex) CALL(destroy_srq)                                       \
    CALL(join_multicast) CALL(join_multicast_ex) CALL(leave_multicast)
// clang-format on

/// pinbell's or librdmacm's. Each entry follows the conventions of the rdma_* function of that
/// name.
struct pinbell_cm_calls {
#define PINBELL_CM_MEMBER(name) decltype(&rdma_##name) name;  // NOLINT(bugprone-macro-parentheses)
    PINBELL_CM_CALLS(PINBELL_CM_MEMBER)
#undef PINBELL_CM_MEMBER
};

struct pinbell_cm_table {
    /// Must precede any of `calls`. Null means that pinbell0 is the only device.
    void (*set_rdmacm_calls)(const pinbell_cm_calls* rdmacm);
    /// Whether this channel, id or event was created by pinbell rather than librdmacm.
    bool (*is_pinbell_object)(const void* object);
    pinbell_cm_calls calls;
};

extern "C" [[gnu::visibility("default")]] const pinbell_cm_table pinbell_private_cm;
