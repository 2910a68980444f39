// The librdmacm channel behind a Channel, and the librdmacm id behind an Id on a hardware device.
#pragma once

#include <unordered_set>

#include "cm/channel.hpp"
#include "cm/entry_points.hpp"
#include "os/ip_address.hpp"

namespace pinbell::cm {

/// Null if pinbell0 is the only device.
extern const pinbell_cm_calls* rdmacm_calls;

bool is_served_by_hardware(const os::IpAddress& local);

class RdmacmId;

/// Copies librdmacm's events to the owning Channel. It acknowledges them immediately, so librdmacm
/// never blocks on them.
class RdmacmChannel {
public:
    explicit RdmacmChannel(Channel& owner);

    rdma_event_channel* get() const { return channel_.get(); }

    std::unordered_set<RdmacmId*> members;

private:
    void forward_next_event();

    std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)> channel_;
};

/// Always asynchronous in librdmacm, even if the owning Id is synchronous.
class RdmacmId {
public:
    using IdPtr = std::unique_ptr<rdma_cm_id, int (*)(rdma_cm_id*)>;
    static IdPtr take_ownership(rdma_cm_id* id) { return {id, rdmacm_calls->destroy_id}; }

    explicit RdmacmId(Id& owner);
    RdmacmId(Id& owner, IdPtr adopted);
    ~RdmacmId();
    RdmacmId(const RdmacmId&) = delete;
    RdmacmId& operator=(const RdmacmId&) = delete;

    /// Calls librdmacm's `function` on this id. Throws errno on failure.
    template <class Function, class... Arguments>
    void call(Function pinbell_cm_calls::* function, Arguments... arguments) {
        if (!(rdmacm_calls->*function))
            os::throw_error(EOPNOTSUPP, "the installed librdmacm lacks this function");
        copy_queues_in();
        os::check_syscall((rdmacm_calls->*function)(id_.get(), arguments...),
                          "forward the call to librdmacm");
        copy_addresses_out();
        copy_queues_out();
    }

    /// rdma_destroy_qp or rdma_destroy_srq, which may wait for other application threads.
    void destroy_queue(void (*function)(rdma_cm_id*));
    void move_to(RdmacmChannel& channel);

private:
    friend class RdmacmChannel;

    void copy_queues_in();
    void copy_queues_out();
    void copy_addresses_out();
    void forward_event(const rdma_cm_event& event);

    Id& owner_;
    IdPtr id_;
    RdmacmChannel* channel_ = nullptr;
    bool is_destroying_queue_ = false;  // librdmacm then owns the queue fields
};

}  // namespace pinbell::cm
