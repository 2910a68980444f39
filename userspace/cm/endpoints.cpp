#include "cm/endpoints.hpp"

#include <infiniband/ib.h>

#include "cm/process.hpp"
#include "cm/queues.hpp"

namespace pinbell::cm {
namespace {

const pinbell_cm_calls& calls = pinbell_private_cm.calls;

int wait_for_event(const std::shared_ptr<Channel>& channel, rdma_cm_event*& event) {
    for (rdma_cm_event* taken = nullptr;;) {
        const int result = call_locked("rdma_get_cm_event", [&] {
            if (auto next = channel->pop_event()) taken = release_event(std::move(next));
        });
        if (taken) event = taken;
        if (taken || result != 0) return result;
        if (!channel->wait()) return -1;
    }
}

/// Returns 0 for a successful event.
int to_errno(const rdma_cm_event& event) {
    return event.status != 0 && event.event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED
                                                                      : std::abs(event.status);
}

/// Transfers the request's event to the new id, so that the listener can be destroyed first. Any
/// other event is stored in the listener's `event`.
rdma_cm_id* adopt_request_id(Id& listener, Event& request) {
    if (request.event != RDMA_CM_EVENT_CONNECT_REQUEST) {
        listener.acknowledge_last_event();
        listener.event = &request;
        os::throw_error(request.status != 0 ? to_errno(request) : EINVAL,
                        "the listener's event is {}; expected RDMA_CM_EVENT_CONNECT_REQUEST",
                        int{request.event});
    }
    std::unique_ptr<Id> child(&get_object<Id>(request.id));
    try {
        if (auto qp = listener.request_qp_init_attr) create_qp(*child, listener.pd, &*qp);
    } catch (...) {
        acknowledge_event(request);
        throw;
    }
    transfer_event(request, *child);
    child->event = &request;
    return child.release();
}

/// For InfiniBand addresses and non-default QP types, which only rdma_create_ep() can request.
bool needs_rdmacm_endpoint(const rdma_addrinfo& addrinfo) {
    const auto space = static_cast<rdma_port_space>(addrinfo.ai_port_space);
    return rdmacm_calls && (addrinfo.ai_family == AF_IB || addrinfo.ai_connect_len != 0 ||
                            (space == RDMA_PS_IB && addrinfo.ai_qp_type != IBV_QPT_RC));
}

void create_rdmacm_endpoint(Id& id, rdma_addrinfo& addrinfo) {
    rdma_cm_id* rdmacm_id = nullptr;
    os::check_syscall(rdmacm_calls->create_ep(&rdmacm_id, &addrinfo, nullptr, nullptr),
                      "create an endpoint in librdmacm");
    id.rdmacm_id = std::make_unique<RdmacmId>(id, RdmacmId::take_ownership(rdmacm_id));
}

int bind_or_resolve(rdma_cm_id* id, rdma_addrinfo& addrinfo) {
    constexpr int timeout_ms = 2000;
    if (needs_rdmacm_endpoint(addrinfo))
        return call_locked("rdma_create_ep",
                           [&] { create_rdmacm_endpoint(get_object<Id>(id), addrinfo); });
    if ((addrinfo.ai_flags & RAI_PASSIVE) != 0) return calls.bind_addr(id, addrinfo.ai_src_addr);
    if (calls.resolve_addr(id, addrinfo.ai_src_addr, addrinfo.ai_dst_addr, timeout_ms) != 0)
        return -1;
    return calls.resolve_route(id, timeout_ms);
}

void set_up_endpoint(Id& id, const rdma_addrinfo& addrinfo, ibv_pd* pd, ibv_qp_init_attr* qp) {
    const auto type = addrinfo.ai_qp_type != 0 ? ibv_qp_type(addrinfo.ai_qp_type) : id.qp_type;
    if (id.ps == RDMA_PS_IB) id.qp_type = type;  // the other port spaces have one type each
    if ((addrinfo.ai_flags & RAI_PASSIVE) != 0) {
        if (pd) id.pd = pd;
        if (qp) id.request_qp_init_attr.emplace(*qp).qp_type = type;
    } else if (qp) {
        qp->qp_type = type;
        create_qp(id, pd, qp);
    }
}

}  // namespace

int get_event(rdma_event_channel* event_channel, rdma_cm_event** event) {
    std::shared_ptr<Channel> channel;
    const int result = call_locked("rdma_get_cm_event", [&] {
        dereference(event, "event");
        channel = get_object<Channel>(event_channel).shared_from_this();
    });
    return result != 0 ? result : wait_for_event(channel, *event);
}

int wait_for_outcome(rdma_cm_id* cm_id) {
    std::shared_ptr<Channel> channel;
    const int result = call_locked("waiting for an event", [&] {
        Id& id = get_object<Id>(cm_id);
        id.acknowledge_last_event();
        channel = id.get_channel().shared_from_this();
    });
    if (result != 0 || wait_for_event(channel, cm_id->event) != 0) return -1;
    const int error = to_errno(*cm_id->event);
    if (error != 0) errno = error;
    return error != 0 ? -1 : 0;
}

// Several threads may wait on one listener, so the request does not pass through its `event`.
int get_request(rdma_cm_id* cm_id, rdma_cm_id** id) {
    std::shared_ptr<Channel> channel;
    const int result = call_locked("rdma_get_request", [&] {
        dereference(id, "id");
        Id& listener = get_object<Id>(cm_id);
        if (!listener.is_synchronous())
            os::throw_error(EINVAL, "the id has a channel; use rdma_get_cm_event");
        if (!listener.is_on_hardware()) listener.check_state({IdState::listening}, "is listening");
        listener.acknowledge_last_event();
        channel = listener.get_channel().shared_from_this();
    });
    rdma_cm_event* request = nullptr;
    if (result != 0 || wait_for_event(channel, request) != 0) return -1;
    return call_locked("rdma_get_request", [&] {
        *id = adopt_request_id(get_object<Id>(cm_id), get_object<Event>(request));
    });
}

int create_endpoint(rdma_cm_id** out, rdma_addrinfo* addrinfo, ibv_pd* pd, ibv_qp_init_attr* qp) {
    rdma_cm_id* id = nullptr;
    const int result = call_locked("rdma_create_ep", [&] {
        dereference(out, "id");
        id = new Id(nullptr, nullptr, rdma_port_space(dereference(addrinfo, "res").ai_port_space));
    });
    if (result != 0) return -1;
    if (bind_or_resolve(id, *addrinfo) == 0 &&
        call_locked("rdma_create_ep",
                    [&] { set_up_endpoint(get_object<Id>(id), *addrinfo, pd, qp); }) == 0) {
        *out = id;
        return 0;
    }
    const int error = errno;
    destroy_endpoint(id);
    errno = error;
    return -1;
}

void destroy_endpoint(rdma_cm_id* id) {
    calls.destroy_qp(id);
    calls.destroy_srq(id);
    calls.destroy_id(id);
}

}  // namespace pinbell::cm
