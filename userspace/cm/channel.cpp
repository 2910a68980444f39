#include "cm/channel.hpp"

#include <algorithm>

#include "cm/id.hpp"

namespace pinbell::cm {

// param.ud has these two fields at the same offsets.
void Event::set_private_data(std::span<const uint8_t> private_data) {
    std::ranges::copy(private_data, private_data_.begin());
    param.conn.private_data = private_data_.data();
    param.conn.private_data_len = private_data.size();
}

Channel::Channel() {
    fd = epoll_.get_descriptor();
    epoll_.add(eventfd_.get());
}

Channel::~Channel() = default;

void Channel::reserve_event() {
    if (reserved_.empty()) reserved_.push_back(std::make_unique<Event>());
}

Event& Channel::push_event(Id& id, rdma_cm_event_type type, int status) {
    reserve_event();
    if (events_.empty()) os::signal_eventfd(eventfd_);
    events_.splice(events_.end(), reserved_);
    Event& event = *events_.back();
    event.id = event.owner = &id;
    event.event = type;
    event.status = status;
    return event;
}

// Dispatching stops at the first event, so a CONNECT_REQUEST, which owns a new id, is never left in
// the queue.
std::unique_ptr<Event> Channel::pop_event() {
    // Bounded, so that a peer that sends only invalid messages cannot monopolise the lock.
    for (int rounds = 256; rounds > 0 && events_.empty() && dispatch_ready_descriptor();) --rounds;
    if (events_.empty()) return nullptr;
    auto event = std::move(events_.front());
    events_.pop_front();
    clear_eventfd_if_empty();
    if (event->on_delivery) event->on_delivery(*event);
    return event;
}

bool Channel::dispatch_ready_descriptor() {
    const auto ready = epoll_.poll_ready();
    if (!ready) return false;
    reserve_event();
    const auto on_ready = watched_.at(*ready).on_ready;  // a copy: it may remove the watch
    on_ready();
    return true;
}

void Channel::clear_eventfd_if_empty() {
    if (events_.empty()) os::try_read_eventfd(eventfd_);
}

void Channel::discard_event(const Event& event) {
    std::erase_if(events_, [&](const auto& other) { return other.get() == &event; });
    clear_eventfd_if_empty();
}

void Channel::discard_events(const Id& owner) {
    std::erase_if(events_, [&](const auto& event) { return event->owner == &owner; });
    clear_eventfd_if_empty();
}

void Channel::watch(int descriptor, const Id* owner, std::function<void()> on_ready) {
    watched_.insert_or_assign(descriptor, WatchEntry{owner, std::move(on_ready)});
    try {
        epoll_.add(descriptor);
    } catch (...) {
        watched_.erase(descriptor);
        throw;
    }
}

void Channel::unwatch(int descriptor) {
    epoll_.remove(descriptor);
    watched_.erase(descriptor);
}

void Channel::unwatch_all(const Id& owner) {
    for (auto iterator = watched_.begin(); iterator != watched_.end();) {
        const auto& [descriptor, watched] = *iterator++;
        if (watched.owner == &owner) unwatch(descriptor);
    }
}

void Channel::migrate_id(const Id& owner, Channel& to) {
    try {
        for (const auto& [descriptor, watched] : watched_) {
            if (watched.owner == &owner) to.watch(descriptor, &owner, watched.on_ready);
        }
    } catch (...) {
        to.unwatch_all(owner);
        throw;
    }
    unwatch_all(owner);
    for (auto iterator = events_.begin(); iterator != events_.end();) {
        const auto event = iterator++;
        if ((*event)->owner == &owner) to.events_.splice(to.events_.end(), events_, event);
    }
    if (!to.events_.empty()) os::signal_eventfd(to.eventfd_);
    clear_eventfd_if_empty();
}

RdmacmChannel& Channel::get_rdmacm_channel() {
    if (!rdmacm_channel_) rdmacm_channel_ = std::make_unique<RdmacmChannel>(*this);
    return *rdmacm_channel_;
}

Watch::Watch(Id& owner, const os::Descriptor& descriptor, std::function<void()> on_ready)
    : owner_(owner), descriptor_(descriptor.get()) {
    owner.get_channel().watch(descriptor_, &owner, std::move(on_ready));
}

Watch::~Watch() {
    owner_.get_channel().unwatch(descriptor_);
}

}  // namespace pinbell::cm
