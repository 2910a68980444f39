// An rdma_event_channel. It has no thread: rdma_get_cm_event() turns peers' messages into events.
#pragma once

#include <sys/eventfd.h>

#include <array>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <unordered_map>

#include "cm/handle.hpp"
#include "os/events.hpp"
#include "os/level_epoll.hpp"

namespace pinbell::cm {

class Id;
class RdmacmChannel;

class Event : public os::Handle<Event, rdma_cm_event> {
public:
    static constexpr const char* type_name = "event";

    void set_private_data(std::span<const uint8_t> private_data);

    /// The id that cannot be destroyed until this is acknowledged.
    Id* owner = nullptr;
    /// Runs when the event is returned to the application.
    std::function<void(Event&)> on_delivery;

private:
    std::array<uint8_t, UINT8_MAX> private_data_{};
};

class Channel : public os::Handle<Channel, rdma_event_channel>,
                public std::enable_shared_from_this<Channel> {
public:
    static constexpr const char* type_name = "event channel";

    static std::shared_ptr<Channel> create() { return std::shared_ptr<Channel>(new Channel); }
    ~Channel();

    /// Preallocates, so that push_event() cannot fail after a state change.
    void reserve_event();
    Event& push_event(Id& id, rdma_cm_event_type type, int status);
    /// Returns null if no event is pending.
    std::unique_ptr<Event> pop_event();
    /// Blocks until pop_event() may succeed; see os::LevelEpoll. Needs no lock.
    bool wait() const { return epoll_.wait(); }
    void discard_event(const Event& event);
    void discard_events(const Id& owner);

    /// pop_event() calls `on_ready` when `descriptor` is readable.
    void watch(int descriptor, const Id* owner, std::function<void()> on_ready);
    void unwatch(int descriptor);
    /// Moves an id's watches and undelivered events to `to`. Changes nothing if it throws.
    void migrate_id(const Id& owner, Channel& to);

    /// Creates the librdmacm channel on first use.
    RdmacmChannel& get_rdmacm_channel();

    /// Released by rdma_destroy_event_channel(). Ids and blocked threads hold their own references.
    std::shared_ptr<Channel> application_reference;

private:
    struct WatchEntry {
        const Id* owner;
        std::function<void()> on_ready;
    };

    Channel();
    bool dispatch_ready_descriptor();
    void unwatch_all(const Id& owner);
    void clear_eventfd_if_empty();

    os::LevelEpoll epoll_;
    os::Descriptor eventfd_ =
        os::create_eventfd(EFD_NONBLOCK);  // readable iff events_ is not empty
    std::list<std::unique_ptr<Event>> events_;
    std::list<std::unique_ptr<Event>> reserved_;  // at most one
    std::unordered_map<int, WatchEntry> watched_;
    std::unique_ptr<RdmacmChannel> rdmacm_channel_;
};

/// Watches a descriptor on an id's current channel, including after rdma_migrate_id().
class Watch {
public:
    Watch(Id& owner, const os::Descriptor& descriptor, std::function<void()> on_ready);
    ~Watch();
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;

private:
    Id& owner_;
    int descriptor_;
};

}  // namespace pinbell::cm
