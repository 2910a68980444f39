#include "cm/rdmacm_id.hpp"

#include "cm/id.hpp"
#include "cm/process.hpp"
#include "cm/queues.hpp"

namespace pinbell::cm {
namespace {

RdmacmId::IdPtr create_id(rdma_event_channel* channel, rdma_port_space space) {
    rdma_cm_id* id = nullptr;
    os::check_syscall(rdmacm_calls->create_id(channel, &id, nullptr, space),
                      "create an id in librdmacm");
    return RdmacmId::take_ownership(id);
}

}  // namespace

const pinbell_cm_calls* rdmacm_calls = nullptr;

bool is_served_by_hardware(const os::IpAddress& local) {
    if (!rdmacm_calls) return false;
    sockaddr_storage address{};
    local.with_port(0).copy_to(address);
    const auto probe = create_id(nullptr, RDMA_PS_TCP);
    return rdmacm_calls->bind_addr(probe.get(), reinterpret_cast<sockaddr*>(&address)) == 0 &&
           probe->verbs;
}

RdmacmChannel::RdmacmChannel(Channel& owner)
    : channel_(rdmacm_calls->create_event_channel(), rdmacm_calls->destroy_event_channel) {
    if (!channel_) os::throw_errno("create an event channel in librdmacm");
    os::set_non_blocking(channel_->fd);
    owner.watch(channel_->fd, nullptr, [this] { forward_next_event(); });
}

void RdmacmChannel::forward_next_event() {
    // librdmacm may modify any member's QP, which the application may have replaced since the last
    // call.
    for (RdmacmId* member : members) member->copy_queues_in();
    rdma_cm_event* next_event = nullptr;
    if (rdmacm_calls->get_cm_event(channel_.get(), &next_event) != 0) {
        if (errno == EAGAIN) return;
        os::throw_errno("get an event from librdmacm");
    }
    const std::unique_ptr<rdma_cm_event, int (*)(rdma_cm_event*)> event(next_event,
                                                                        rdmacm_calls->ack_cm_event);
    static_cast<RdmacmId*>(
        (next_event->listen_id ? next_event->listen_id : next_event->id)->context)
        ->forward_event(*next_event);
}

RdmacmId::RdmacmId(Id& owner)
    : RdmacmId(owner, create_id(owner.get_channel().get_rdmacm_channel().get(), owner.ps)) {
    owner.options.apply_to(*this);
}

RdmacmId::RdmacmId(Id& owner, IdPtr adopted) : owner_(owner), id_(std::move(adopted)) {
    id_->context = this;
    move_to(owner.get_channel().get_rdmacm_channel());
    if (id_->verbs || id_->route.addr.src_addr.sa_family != AF_UNSPEC) copy_addresses_out();
}

RdmacmId::~RdmacmId() {
    channel_->members.erase(this);
}

void RdmacmId::move_to(RdmacmChannel& channel) {
    if (id_->channel != channel.get())
        os::check_syscall(rdmacm_calls->migrate_id(id_.get(), channel.get()),
                          "migrate an id in librdmacm");
    channel.members.insert(this);
    if (channel_) channel_->members.erase(this);
    channel_ = &channel;
}

void RdmacmId::destroy_queue(void (*function)(rdma_cm_id*)) {
    copy_queues_in();
    is_destroying_queue_ = true;
    {
        const UnlockGuard unlock_guard;
        function(id_.get());
    }
    is_destroying_queue_ = false;
    copy_queues_out();
}

void RdmacmId::copy_queues_in() {
    if (is_destroying_queue_) return;
    copy_queues(owner_, *id_);
    if (owner_.pd) id_->pd = owner_.pd;
}

void RdmacmId::copy_queues_out() {
    if (is_destroying_queue_) return;
    copy_queues(*id_, owner_);
    owner_.pd = id_->pd;
    // rdma_get_send_comp and rdma_get_recv_comp assert that the context is the program's id.
    for (ibv_cq* cq : {id_->send_cq, id_->recv_cq}) {
        if (cq && cq->cq_context == id_.get()) cq->cq_context = static_cast<rdma_cm_id*>(&owner_);
    }
}

void RdmacmId::copy_addresses_out() {
    owner_.verbs = id_->verbs;
    owner_.route = id_->route;
    owner_.port_num = id_->port_num;
    owner_.qp_type = id_->qp_type;
    if (!owner_.pd) owner_.pd = id_->pd;
}

void RdmacmId::forward_event(const rdma_cm_event& event) {
    Event* forwarded = nullptr;
    if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        IdPtr request_id = take_ownership(event.id);
        auto child = owner_.make_child();
        child->rdmacm_id = std::make_unique<RdmacmId>(*child, std::move(request_id));
        forwarded = &owner_.push_connect_request(std::move(child));
    } else {
        copy_addresses_out();
        forwarded = &owner_.push_event(event.event, event.status);
    }
    forwarded->param = event.param;
    // In a multicast event, private_data is the application's context pointer.
    const bool has_private_data = event.event != RDMA_CM_EVENT_MULTICAST_JOIN &&
                                  event.event != RDMA_CM_EVENT_MULTICAST_ERROR &&
                                  event.param.conn.private_data_len != 0;
    if (has_private_data) {
        forwarded->set_private_data({static_cast<const uint8_t*>(event.param.conn.private_data),
                                     event.param.conn.private_data_len});
    }
}

}  // namespace pinbell::cm
