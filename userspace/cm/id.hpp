// An rdma_cm_id. Its addresses select its device, so it starts with none, and later holds a port on
// pinbell0, a librdmacm id, or both if it is bound to a wildcard.
#pragma once

#include "cm/connection.hpp"
#include "cm/listener.hpp"
#include "cm/multicast.hpp"
#include "cm/options.hpp"
#include "cm/ports.hpp"
#include "cm/rdmacm_id.hpp"

namespace pinbell::cm {

/// An id's state on pinbell0.
enum class IdState { idle, bound, listening, address_resolved, route_resolved, connecting };

class Id : public os::Handle<Id, rdma_cm_id> {
    std::shared_ptr<Channel> channel_;  // first: the members below hold watches on it

public:
    static constexpr const char* type_name = "id";

    /// If `event_channel` is null, the id is synchronous and creates a private channel.
    Id(std::shared_ptr<Channel> event_channel, void* user_context, rdma_port_space space);
    ~Id();

    /// Creates the id for a connection request to this listener.
    std::unique_ptr<Id> make_child() const;
    /// Queues the CONNECT_REQUEST event, which passes ownership of `child` to the application.
    Event& push_connect_request(std::unique_ptr<Id> child);
    Event& push_event(rdma_cm_event_type type, int status = 0);

    Channel& get_channel() const { return *channel_; }
    bool is_synchronous() const { return is_synchronous_; }
    bool is_datagram() const { return qp_type == IBV_QPT_UD; }
    bool is_on_hardware() const { return rdmacm_id && !port; }

    void migrate(std::shared_ptr<Channel> to);
    /// Acknowledges the event that a synchronous call left in `event`.
    void acknowledge_last_event();
    /// Blocks until the application has acknowledged every delivered event.
    void wait_for_acknowledgements();

    /// Throws EINVAL, with `requirement` in the message, unless the state is one of `allowed`.
    void check_state(std::initializer_list<IdState> allowed, const char* requirement) const;
    /// Throws EINVAL unless the id is attached to a device.
    void check_has_device() const;
    void attach_to_device();
    void attach_path();

    IdState state = IdState::idle;
    Options options;
    unsigned unacknowledged_count = 0;
    std::optional<ibv_qp_init_attr> request_qp_init_attr;  // from rdma_create_ep

    std::optional<Ports::PortReservation> port;
    std::optional<Listener> listener;
    Connection connection{*this};
    Memberships groups{*this};
    std::unique_ptr<RdmacmId> rdmacm_id;

private:
    bool is_synchronous_;
    ibv_sa_path_rec path_{};
};

/// Passes ownership to the application, which must acknowledge the event.
rdma_cm_event* release_event(std::unique_ptr<Event> event);
/// Makes a delivered event block the destruction of `new_owner` instead of its current owner.
void transfer_event(Event& event, Id& new_owner);
void acknowledge_event(Event& event);

}  // namespace pinbell::cm
