// Takes the lock, dispatches each call to the id's device, and follows librdmacm's return
// conventions.
#include "cm/entry_points.hpp"

#include <cstring>

#include "cm/addressing.hpp"
#include "cm/devices.hpp"
#include "cm/endpoints.hpp"
#include "cm/process.hpp"
#include "cm/queues.hpp"

namespace pinbell::cm {
namespace {

using Calls = pinbell_cm_calls;

template <class Body>
int call_on_id(const char* function_name, rdma_cm_id* cm_id, Body&& body) {
    return call_locked(function_name, [&] {
        Id& id = get_object<Id>(cm_id);
        id.get_channel().reserve_event();
        body(id);
    });
}

/// For a call whose outcome is an event. `body` may return false if no event will follow.
template <class Body>
int call_and_wait(const char* function_name, rdma_cm_id* cm_id, Body&& body) {
    bool must_wait = false;
    const int result = call_on_id(function_name, cm_id, [&](Id& id) {
        if constexpr (std::is_void_v<decltype(body(id))>) {
            body(id);
        } else if (!body(id)) {
            return;
        }
        must_wait = id.is_synchronous();
    });
    return must_wait ? wait_for_outcome(cm_id) : result;
}

/// Calls librdmacm and returns true if the id is on a hardware device.
template <class Function, class... Arguments>
bool try_forward(Id& id, Function function, Arguments... arguments) {
    if (id.is_on_hardware()) id.rdmacm_id->call(function, arguments...);
    return id.is_on_hardware();
}

/// A no-op for an inherited object, which a forked child's exit handlers may destroy.
template <class Object, class Public, class Body>
int destroy(const char* function_name, Public* object, Body&& body) {
    if (object && static_cast<Object*>(object)->is_inherited()) return 0;
    return call_locked(function_name, [&] { body(get_object<Object>(object)); });
}

std::shared_ptr<Channel> share_channel(rdma_event_channel* channel) {
    return channel ? get_object<Channel>(channel).shared_from_this() : nullptr;
}

/// Takes no lock: librdmacm calls back into the preload in the middle of our calls to it.
bool is_pinbell_object(const void* object) {
    return Id::is_in_pool(object) || Event::is_in_pool(object) || Channel::is_in_pool(object);
}

// Devices, channels and events.

ibv_context** get_devices(int* count) {
    ibv_context** list = nullptr;
    if (count) *count = 0;
    call_locked("rdma_get_devices", [&] { list = list_devices(count); });
    return list;
}

rdma_event_channel* create_event_channel() {
    std::shared_ptr<Channel> channel;
    call_locked("rdma_create_event_channel", [&] {
        channel = Channel::create();
        channel->application_reference = channel;
    });
    return channel.get();
}

void destroy_event_channel(rdma_event_channel* event_channel) {
    destroy<Channel>("rdma_destroy_event_channel", event_channel, [](Channel& channel) {
        std::exchange(channel.application_reference, nullptr);
    });
}

int ack_cm_event(rdma_cm_event* event) {
    return destroy<Event>("rdma_ack_cm_event", event, acknowledge_event);
}

int write_cm_event(rdma_cm_id* cm_id, rdma_cm_event_type type, int status, uint64_t argument) {
    constexpr int user_event = 18;  // RDMA_CM_EVENT_USER, whose param.arg begins the union
    return call_on_id("rdma_write_cm_event", cm_id, [&](Id& id) {
        if (int{type} != user_event)
            os::throw_error(EINVAL, "event is {}; expected RDMA_CM_EVENT_USER", int{type});
        std::memcpy(&id.push_event(type, status).param, &argument, sizeof argument);
    });
}

// Ids and their addresses.

int create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context, rdma_port_space space) {
    return call_locked("rdma_create_id", [&] {
        rdma_cm_id*& out = dereference(id, "id");
        out = new Id(share_channel(channel), context, space);
    });
}

int destroy_id(rdma_cm_id* cm_id) {
    return destroy<Id>("rdma_destroy_id", cm_id, [](Id& id) {
        id.wait_for_acknowledgements();
        delete &id;
    });
}

int migrate_id(rdma_cm_id* cm_id, rdma_event_channel* channel) {
    return call_on_id("rdma_migrate_id", cm_id,
                      [&](Id& id) { id.migrate(share_channel(channel)); });
}

int set_id_option(rdma_cm_id* cm_id, int level, int name, void* value, size_t size) {
    return call_on_id("rdma_set_option", cm_id,
                      [&](Id& id) { set_option(id, level, name, value, size); });
}

int bind_addr(rdma_cm_id* cm_id, sockaddr* address) {
    return call_on_id("rdma_bind_addr", cm_id, [&](Id& id) { bind(id, address); });
}

int resolve_addr(rdma_cm_id* cm_id, sockaddr* source, sockaddr* destination, int timeout_ms) {
    return call_and_wait("rdma_resolve_addr", cm_id,
                         [&](Id& id) { resolve_address(id, source, destination, timeout_ms); });
}

int resolve_id_route(rdma_cm_id* cm_id, int timeout_ms) {
    return call_and_wait("rdma_resolve_route", cm_id,
                         [&](Id& id) { resolve_route(id, timeout_ms); });
}

int listen_on(rdma_cm_id* cm_id, int backlog) {
    return call_on_id("rdma_listen", cm_id, [&](Id& id) { listen(id, backlog); });
}

[[noreturn]] void throw_addrinfo_unsupported() {
    os::throw_error(EOPNOTSUPP, "the id is not bound to a hardware device; use rdma_getaddrinfo");
}

int resolve_addrinfo(rdma_cm_id* cm_id, const char* node, const char* service,
                     const rdma_addrinfo* hints) {
    return call_and_wait("rdma_resolve_addrinfo", cm_id, [&](Id& id) {
        if (!try_forward(id, &Calls::resolve_addrinfo, node, service, hints))
            throw_addrinfo_unsupported();
    });
}

int query_addrinfo(rdma_cm_id* cm_id, rdma_addrinfo** addrinfo) {
    return call_on_id("rdma_query_addrinfo", cm_id, [&](Id& id) {
        if (!try_forward(id, &Calls::query_addrinfo, addrinfo)) throw_addrinfo_unsupported();
    });
}

// Connections.

int connect(rdma_cm_id* cm_id, rdma_conn_param* conn_param) {
    return call_and_wait("rdma_connect", cm_id, [&](Id& id) {
        if (!try_forward(id, &Calls::connect, conn_param)) id.connection.connect(conn_param);
    });
}

int accept(rdma_cm_id* cm_id, rdma_conn_param* conn_param) {
    return call_and_wait("rdma_accept", cm_id, [&](Id& id) {
        if (!try_forward(id, &Calls::accept, conn_param)) id.connection.accept(conn_param);
        return !id.is_datagram();
    });
}

int reject(rdma_cm_id* cm_id, const void* private_data, uint8_t length) {
    return call_on_id("rdma_reject", cm_id, [&](Id& id) {
        if (!try_forward(id, &Calls::reject, private_data, length))
            id.connection.reject(private_data, length, RejectReason::consumer_defined);
    });
}

int reject_ece(rdma_cm_id* cm_id, const void* private_data, uint8_t length) {
    return call_on_id("rdma_reject_ece", cm_id, [&](Id& id) {
        if (!try_forward(id, &Calls::reject_ece, private_data, length))
            id.connection.reject(private_data, length, RejectReason::vendor_option);
    });
}

int establish(rdma_cm_id* cm_id) {
    return call_on_id("rdma_establish", cm_id, [&](Id& id) {
        if (!try_forward(id, &Calls::establish)) id.connection.establish();
    });
}

int notify(rdma_cm_id* cm_id, ibv_event_type type) {
    return call_on_id("rdma_notify", cm_id, [&](Id& id) {
        if (!try_forward(id, &Calls::notify, type)) id.connection.notify(type);
    });
}

int disconnect(rdma_cm_id* cm_id) {
    return call_and_wait("rdma_disconnect", cm_id, [](Id& id) {
        return try_forward(id, &Calls::disconnect) || id.connection.disconnect();
    });
}

int set_local_ece(rdma_cm_id* cm_id, ibv_ece* ece) {
    return call_on_id("rdma_set_local_ece", cm_id, [&](Id& id) {
        if (!try_forward(id, &Calls::set_local_ece, ece)) id.connection.set_local_ece(ece);
    });
}

int get_remote_ece(rdma_cm_id* cm_id, ibv_ece* ece) {
    return call_on_id("rdma_get_remote_ece", cm_id, [&](Id& id) {
        if (!try_forward(id, &Calls::get_remote_ece, ece)) id.connection.get_remote_ece(ece);
    });
}

// Queues and multicast groups.

int init_qp_attr(rdma_cm_id* cm_id, ibv_qp_attr* attributes, int* mask) {
    return call_on_id("rdma_init_qp_attr", cm_id, [&](Id& id) {
        dereference(attributes, "qp_attr");
        dereference(mask, "qp_attr_mask");
        if (!try_forward(id, &Calls::init_qp_attr, attributes, mask))
            *mask = fill_qp_attributes(id, *attributes);
    });
}

int create_id_qp(rdma_cm_id* cm_id, ibv_pd* pd, ibv_qp_init_attr* request) {
    return call_on_id("rdma_create_qp", cm_id, [&](Id& id) { create_qp(id, pd, request); });
}

int create_id_qp_ex(rdma_cm_id* cm_id, ibv_qp_init_attr_ex* request) {
    return call_on_id("rdma_create_qp_ex", cm_id, [&](Id& id) { create_qp_ex(id, request); });
}

int create_id_srq(rdma_cm_id* cm_id, ibv_pd* pd, ibv_srq_init_attr* request) {
    return call_on_id("rdma_create_srq", cm_id, [&](Id& id) { create_srq(id, pd, request); });
}

int create_id_srq_ex(rdma_cm_id* cm_id, ibv_srq_init_attr_ex* request) {
    return call_on_id("rdma_create_srq_ex", cm_id, [&](Id& id) { create_srq_ex(id, request); });
}

int join_multicast(rdma_cm_id* cm_id, sockaddr* address, void* context) {
    return call_and_wait("rdma_join_multicast", cm_id, [&](Id& id) {
        if (!try_forward(id, &Calls::join_multicast, address, context))
            id.groups.join(address, context);
    });
}

int join_multicast_ex(rdma_cm_id* cm_id, rdma_cm_join_mc_attr_ex* request, void* context) {
    return call_and_wait("rdma_join_multicast_ex", cm_id, [&](Id& id) {
        if (!try_forward(id, &Calls::join_multicast_ex, request, context))
            id.groups.join_ex(request, context);
    });
}

int leave_multicast(rdma_cm_id* cm_id, sockaddr* address) {
    return call_on_id("rdma_leave_multicast", cm_id, [&](Id& id) {
        if (!try_forward(id, &Calls::leave_multicast, address)) id.groups.leave(address);
    });
}

}  // namespace
}  // namespace pinbell::cm

namespace cm = pinbell::cm;

constinit const pinbell_cm_table pinbell_private_cm{
    .set_rdmacm_calls = [](const pinbell_cm_calls* rdmacm) { cm::rdmacm_calls = rdmacm; },
    .is_pinbell_object = cm::is_pinbell_object,
    .calls = {
        .get_devices = cm::get_devices,
        .free_devices = cm::free_devices,
        .create_event_channel = cm::create_event_channel,
        .destroy_event_channel = cm::destroy_event_channel,
        .get_cm_event = cm::get_event,
        .ack_cm_event = cm::ack_cm_event,
        .write_cm_event = cm::write_cm_event,
        .create_id = cm::create_id,
        .destroy_id = cm::destroy_id,
        .migrate_id = cm::migrate_id,
        .set_option = cm::set_id_option,
        .create_ep = cm::create_endpoint,
        .destroy_ep = cm::destroy_endpoint,
        .get_request = cm::get_request,
        .bind_addr = cm::bind_addr,
        .resolve_addr = cm::resolve_addr,
        .resolve_route = cm::resolve_id_route,
        .listen = cm::listen_on,
        .resolve_addrinfo = cm::resolve_addrinfo,
        .query_addrinfo = cm::query_addrinfo,
        .connect = cm::connect,
        .accept = cm::accept,
        .reject = cm::reject,
        .reject_ece = cm::reject_ece,
        .establish = cm::establish,
        .notify = cm::notify,
        .disconnect = cm::disconnect,
        .set_local_ece = cm::set_local_ece,
        .get_remote_ece = cm::get_remote_ece,
        .init_qp_attr = cm::init_qp_attr,
        .create_qp = cm::create_id_qp,
        .create_qp_ex = cm::create_id_qp_ex,
        .destroy_qp =
            [](rdma_cm_id* id) { cm::destroy<cm::Id>("rdma_destroy_qp", id, cm::destroy_qp); },
        .create_srq = cm::create_id_srq,
        .create_srq_ex = cm::create_id_srq_ex,
        .destroy_srq =
            [](rdma_cm_id* id) { cm::destroy<cm::Id>("rdma_destroy_srq", id, cm::destroy_srq); },
        .join_multicast = cm::join_multicast,
        .join_multicast_ex = cm::join_multicast_ex,
        .leave_multicast = cm::leave_multicast,
    }};
