// librdmacm's entry points. An application's channels and ids are always pinbell's, and reach
// hardware devices through cm/. librdmacm calls these same symbols for its internal objects, such
// as rsockets, and reads their private fields, so those calls go to librdmacm.
//
// librdmacm also serves rdma_getaddrinfo, rdma_freeaddrinfo, rdma_event_str, rdma_get_src_port and
// rdma_get_dst_port, which access only public fields.
#include <type_traits>

#include "preload/cm/librdmacm.hpp"
#include "preload/dispatch.hpp"

namespace {

using Calls = pinbell_cm_calls;

const Calls& get_pinbell_calls() {
    [[maybe_unused]] static const bool is_initialized =
        (pinbell_private_cm.set_rdmacm_calls(get_usable_rdmacm_calls()), true);
    return pinbell_private_cm.calls;
}

/// Fails with `error` if librdmacm has no device, and so no objects either.
template <class Result, class... Parameters, class... Arguments>
Result call_rdmacm(int error, Result (*Calls::*function)(Parameters...), Arguments... arguments) {
    if (get_rdmacm_calls() && get_rdmacm_calls()->*function)
        return (get_rdmacm_calls()->*function)(arguments...);
    errno = error;
    if constexpr (std::is_same_v<Result, int>) return -1;
    if constexpr (std::is_pointer_v<Result>) return nullptr;
}

/// A null `object` goes to pinbell, which rejects it with an error message.
template <class Function, class Object, class... Arguments>
auto dispatch_call(Function function, Object* object, Arguments... arguments) {
    if (!object || pinbell_private_cm.is_pinbell_object(object))
        return (get_pinbell_calls().*function)(object, arguments...);
    return call_rdmacm(EINVAL, function, object, arguments...);
}

}  // namespace

EXPORT ibv_context** rdma_get_devices(int* count) {
    return get_pinbell_calls().get_devices(count);
}

EXPORT void rdma_free_devices(ibv_context** list) {
    get_pinbell_calls().free_devices(list);
}

EXPORT rdma_event_channel* rdma_create_event_channel() {
    if (!is_in_librdmacm(__builtin_return_address(0)))
        return get_pinbell_calls().create_event_channel();
    return call_rdmacm(ENODEV, &Calls::create_event_channel);
}

EXPORT int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context,
                          rdma_port_space space) {
    if (!channel && is_in_librdmacm(__builtin_return_address(0)))
        return call_rdmacm(ENODEV, &Calls::create_id, channel, id, context, space);
    return dispatch_call(&Calls::create_id, channel, id, context, space);
}

EXPORT int rdma_create_ep(rdma_cm_id** id, rdma_addrinfo* addrinfo, ibv_pd* pd,
                          ibv_qp_init_attr* attributes) {
    return get_pinbell_calls().create_ep(id, addrinfo, pd, attributes);
}

EXPORT int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
    if (channel &&
        pinbell_private_cm.is_pinbell_object(channel) != pinbell_private_cm.is_pinbell_object(id)) {
        errno = EINVAL;
        return -1;
    }
    return dispatch_call(&Calls::migrate_id, id, channel);
}

EXPORT void rdma_destroy_event_channel(rdma_event_channel* channel) {
    dispatch_call(&Calls::destroy_event_channel, channel);
}

EXPORT int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
    return dispatch_call(&Calls::get_cm_event, channel, event);
}

EXPORT int rdma_ack_cm_event(rdma_cm_event* event) {
    return dispatch_call(&Calls::ack_cm_event, event);
}

EXPORT int rdma_write_cm_event(rdma_cm_id* id, rdma_cm_event_type event, int status,
                               uint64_t argument) {
    return dispatch_call(&Calls::write_cm_event, id, event, status, argument);
}

EXPORT int rdma_destroy_id(rdma_cm_id* id) {
    return dispatch_call(&Calls::destroy_id, id);
}

EXPORT void rdma_destroy_ep(rdma_cm_id* id) {
    dispatch_call(&Calls::destroy_ep, id);
}

EXPORT int rdma_set_option(rdma_cm_id* id, int level, int name, void* value, size_t size) {
    return dispatch_call(&Calls::set_option, id, level, name, value, size);
}

EXPORT int rdma_get_request(rdma_cm_id* listener, rdma_cm_id** id) {
    return dispatch_call(&Calls::get_request, listener, id);
}

EXPORT int rdma_bind_addr(rdma_cm_id* id, sockaddr* address) {
    return dispatch_call(&Calls::bind_addr, id, address);
}

EXPORT int rdma_resolve_addr(rdma_cm_id* id, sockaddr* source, sockaddr* destination,
                             int timeout_ms) {
    return dispatch_call(&Calls::resolve_addr, id, source, destination, timeout_ms);
}

EXPORT int rdma_resolve_route(rdma_cm_id* id, int timeout_ms) {
    return dispatch_call(&Calls::resolve_route, id, timeout_ms);
}

EXPORT int rdma_listen(rdma_cm_id* id, int backlog) {
    return dispatch_call(&Calls::listen, id, backlog);
}

EXPORT int rdma_resolve_addrinfo(rdma_cm_id* id, const char* node, const char* service,
                                 const rdma_addrinfo* hints) {
    return dispatch_call(&Calls::resolve_addrinfo, id, node, service, hints);
}

EXPORT int rdma_query_addrinfo(rdma_cm_id* id, rdma_addrinfo** addrinfo) {
    return dispatch_call(&Calls::query_addrinfo, id, addrinfo);
}

EXPORT int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
    return dispatch_call(&Calls::connect, id, conn_param);
}

EXPORT int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
    return dispatch_call(&Calls::accept, id, conn_param);
}

EXPORT int rdma_reject(rdma_cm_id* id, const void* private_data, uint8_t length) {
    return dispatch_call(&Calls::reject, id, private_data, length);
}

EXPORT int rdma_reject_ece(rdma_cm_id* id, const void* private_data, uint8_t length) {
    return dispatch_call(&Calls::reject_ece, id, private_data, length);
}

EXPORT int rdma_establish(rdma_cm_id* id) {
    return dispatch_call(&Calls::establish, id);
}

EXPORT int rdma_notify(rdma_cm_id* id, ibv_event_type event) {
    return dispatch_call(&Calls::notify, id, event);
}

EXPORT int rdma_disconnect(rdma_cm_id* id) {
    return dispatch_call(&Calls::disconnect, id);
}

EXPORT int rdma_set_local_ece(rdma_cm_id* id, ibv_ece* ece) {
    return dispatch_call(&Calls::set_local_ece, id, ece);
}

EXPORT int rdma_get_remote_ece(rdma_cm_id* id, ibv_ece* ece) {
    return dispatch_call(&Calls::get_remote_ece, id, ece);
}

EXPORT int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* attributes, int* mask) {
    return dispatch_call(&Calls::init_qp_attr, id, attributes, mask);
}

EXPORT int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* attributes) {
    return dispatch_call(&Calls::create_qp, id, pd, attributes);
}

EXPORT int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* attributes) {
    return dispatch_call(&Calls::create_qp_ex, id, attributes);
}

EXPORT void rdma_destroy_qp(rdma_cm_id* id) {
    dispatch_call(&Calls::destroy_qp, id);
}

EXPORT int rdma_create_srq(rdma_cm_id* id, ibv_pd* pd, ibv_srq_init_attr* attributes) {
    return dispatch_call(&Calls::create_srq, id, pd, attributes);
}

EXPORT int rdma_create_srq_ex(rdma_cm_id* id, ibv_srq_init_attr_ex* attributes) {
    return dispatch_call(&Calls::create_srq_ex, id, attributes);
}

EXPORT void rdma_destroy_srq(rdma_cm_id* id) {
    dispatch_call(&Calls::destroy_srq, id);
}

EXPORT int rdma_join_multicast(rdma_cm_id* id, sockaddr* address, void* context) {
    return dispatch_call(&Calls::join_multicast, id, address, context);
}

EXPORT int rdma_join_multicast_ex(rdma_cm_id* id, rdma_cm_join_mc_attr_ex* attributes,
                                  void* context) {
    return dispatch_call(&Calls::join_multicast_ex, id, attributes, context);
}

EXPORT int rdma_leave_multicast(rdma_cm_id* id, sockaddr* address) {
    return dispatch_call(&Calls::leave_multicast, id, address);
}
