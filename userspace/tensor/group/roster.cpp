#include <pinbell/tensor/roster.hpp>

#include <algorithm>

#include "os/error.hpp"
#include "os/text.hpp"

namespace pinbell::tensor {

using os::quote;
using os::throw_formatted;

Roster::Roster(uint32_t size, uint32_t allowed_failures, Requester requester, Resources coordinator,
               Resources worker)
    : size_(size),
      allowed_failures_(allowed_failures),
      requester_(std::move(requester)),
      coordinator_demand_{coordinator},
      worker_demand_{worker} {
    if (size == 0) throw_formatted("size is 0; expected at least 1, for the coordinator");
    if (!requester_) throw_formatted("requester is empty; expected a callable");
}

void Roster::request_missing() {
    if (!coordinator_ && !has_coordinator_failed_ && coordinator_demand_.pending_count == 0)
        request(Role::coordinator, coordinator_demand_);
    while (workers_.size() + worker_demand_.pending_count < size_ - 1)
        request(Role::worker, worker_demand_);
}

void Roster::request(Role role, Demand& demand) {
    const uint32_t before = demand.pending_count++;  // the requester may call add()
    try {
        requester_(role, demand.resources);
    } catch (...) {
        demand.pending_count = std::min(demand.pending_count, before);
        throw;
    }
}

void Roster::add(Role role, const std::string& id) {
    if (is_member(id)) throw_formatted("id {} is already a member", quote(id));
    if (role == Role::coordinator) {
        if (coordinator_) throw_formatted("id {} would be a second coordinator", quote(id));
        if (has_coordinator_failed_)
            throw_formatted(
                "id {} would be a second coordinator; call reset() to replace the failed one",
                quote(id));
        coordinator_ = id;
        coordinator_demand_.pending_count = 0;
        return;
    }
    if (is_complete()) throw_formatted("id {} would exceed the group size of {}", quote(id), size_);
    if (workers_.size() == size_ - 1)
        throw_formatted("worker {} would fill the last slot, which is reserved for the coordinator",
                        quote(id));
    workers_.insert(id);
    if (worker_demand_.pending_count != 0) --worker_demand_.pending_count;
}

void Roster::fail(const std::string& id) {
    if (is_coordinator(id)) {
        coordinator_.reset();
        has_coordinator_failed_ = true;
    } else if (workers_.erase(id) != 0) {
        ++failed_workers_;
    } else {
        throw_formatted("id {} is not a member", quote(id));
    }
}

void Roster::reset() {
    has_coordinator_failed_ = false;
    failed_workers_ = 0;
}

uint32_t Roster::allocated() const {
    return workers_.size() + (coordinator_ ? 1 : 0);
}

bool Roster::is_member(const std::string& id) const {
    return is_coordinator(id) || workers_.contains(id);
}

bool Roster::is_coordinator(const std::string& id) const {
    return coordinator_ == id;
}

}  // namespace pinbell::tensor
