#include "cm/id.hpp"

#include <algorithm>

#include "cm/process.hpp"

namespace pinbell::cm {

Id::Id(std::shared_ptr<Channel> event_channel, void* user_context, rdma_port_space space)
    : channel_(std::move(event_channel)), is_synchronous_(!channel_) {
    if (!is_port_space(space))
        os::throw_error(
            EINVAL, "ps is {:#x}; expected RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IB or RDMA_PS_IPOIB",
            unsigned{space});
    if (is_synchronous_) channel_ = Channel::create();
    channel = channel_.get();
    context = user_context;
    ps = space;
    qp_type = space == RDMA_PS_UDP || space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;
}

Id::~Id() {
    channel_->discard_events(*this);
}

std::unique_ptr<Id> Id::make_child() const {
    auto child = std::make_unique<Id>(is_synchronous_ ? nullptr : channel_, context, ps);
    child->qp_type = qp_type;
    child->options = options;
    return child;
}

Event& Id::push_connect_request(std::unique_ptr<Id> child) {
    Event& request = push_event(RDMA_CM_EVENT_CONNECT_REQUEST);
    request.listen_id = this;
    request.id = child.release();
    return request;
}

Event& Id::push_event(rdma_cm_event_type type, int status) {
    return channel_->push_event(*this, type, status);
}

void Id::migrate(std::shared_ptr<Channel> to) {
    const bool synchronous = !to;
    if (synchronous && is_synchronous_) os::throw_error(EINVAL, "the id is already synchronous");
    if (synchronous) to = Channel::create();
    if (to != channel_) {
        if (rdmacm_id) rdmacm_id->move_to(to->get_rdmacm_channel());
        channel_->migrate_id(*this, *to);
        channel_ = std::move(to);
        channel = channel_.get();
        is_synchronous_ = synchronous;
    }
    wait_for_acknowledgements();
}

void Id::acknowledge_last_event() {
    if (event) acknowledge_event(get_object<Event>(std::exchange(event, nullptr)));
}

void Id::wait_for_acknowledgements() {
    acknowledge_last_event();
    Process& process = Process::get_current();
    process.event_acknowledged.wait(process.lock, [&] { return unacknowledged_count == 0; });
}

void Id::check_state(std::initializer_list<IdState> allowed, const char* requirement) const {
    if (std::ranges::find(allowed, state) == allowed.end())
        os::throw_error(EINVAL, "invalid state; expected an id that {}", requirement);
}

void Id::check_has_device() const {
    if (!verbs)
        os::throw_error(EINVAL, "the id has no device yet; bind it to an address, or resolve one");
}

void Id::attach_to_device() {
    const Adapter& adapter = Process::get_current().get_adapter();
    verbs = adapter.context;
    if (!pd) pd = adapter.pd;
    port_num = extensions.port_number;
    route.addr.addr.ibaddr = {.sgid = adapter.gid, .dgid = adapter.gid, .pkey = 0xffff};
}

void Id::attach_path() {
    constexpr uint8_t selector_exactly = 2;
    const Adapter& adapter = Process::get_current().get_adapter();
    path_ = {.dgid = adapter.gid,
             .sgid = adapter.gid,
             .dlid = htons(adapter.lid),
             .slid = htons(adapter.lid),
             .traffic_class = options.type_of_service.value_or(0),
             .reversible = 1,
             .numb_path = 1,
             .pkey = route.addr.addr.ibaddr.pkey,
             .mtu_selector = selector_exactly,
             .mtu = static_cast<uint8_t>(adapter.mtu),
             .rate_selector = selector_exactly,
             .rate = IBV_RATE_200_GBPS,
             .packet_life_time_selector = selector_exactly,
             .packet_life_time = packet_life_time};
    route.path_rec = &path_;
    route.num_paths = 1;
}

rdma_cm_event* release_event(std::unique_ptr<Event> event) {
    ++event->owner->unacknowledged_count;
    return event.release();
}

void transfer_event(Event& event, Id& new_owner) {
    ++new_owner.unacknowledged_count;
    --std::exchange(event.owner, &new_owner)->unacknowledged_count;
    Process::get_current().event_acknowledged.notify_all();
}

void acknowledge_event(Event& event) {
    --event.owner->unacknowledged_count;
    delete &event;
    Process::get_current().event_acknowledged.notify_all();
}

}  // namespace pinbell::cm
