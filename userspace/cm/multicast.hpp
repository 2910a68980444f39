// The multicast groups that an id has joined on pinbell0.
#pragma once

#include <list>
#include <string>

#include "cm/channel.hpp"

namespace pinbell::cm {

class Memberships {
public:
    explicit Memberships(Id& id) : id_(id) {}

    void join(const sockaddr* address, void* context);
    void join_ex(const rdma_cm_join_mc_attr_ex* request, void* context);
    void leave(const sockaddr* address);
    /// Must precede ibv_destroy_qp(), which fails for a QP that is attached to a group.
    void detach_all() const;

private:
    struct Group {
        std::string host;
        ibv_gid gid;
        bool is_full_member;
        const Event* pending_event = nullptr;  // the join event, until it is delivered
    };

    void add_group(const sockaddr* address, void* context, bool is_full_member);
    bool should_attach_qp(const Group& group) const;
    void attach_qp(Group& group, Event& event) const;
    void detach_qp(const Group& group) const;

    Id& id_;
    std::list<Group> groups_;  // newest first; one address may be joined twice
};

}  // namespace pinbell::cm
