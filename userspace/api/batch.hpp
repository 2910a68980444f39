// A deep copy of a work request chain, so that the application can reuse its own after the post.
#pragma once

#include <infiniband/verbs.h>

#include <span>
#include <vector>

#include "os/mapping.hpp"

namespace pinbell::api {

inline bool is_inline(const ibv_send_wr& request) {
    return (request.send_flags & IBV_SEND_INLINE) != 0;
}

inline bool is_inline(const ibv_recv_wr&) {
    return false;
}

template <class Request>
std::span<ibv_sge> get_sges(const Request& request) {
    return {request.sg_list, static_cast<size_t>(request.num_sge)};
}

template <class Request>
class Batch {
public:
    explicit Batch(const Request* first) {
        for (const Request* request = first; request; request = request->next) {
            requests_.push_back(*request);
            for (const ibv_sge& sge : get_sges(*request)) {
                sges_.push_back(sge);
                const std::byte* bytes = os::to_pointer(sge.addr);
                if (is_inline(*request))
                    inline_data_.insert(inline_data_.end(), bytes, bytes + sge.length);
            }
        }
        relink_requests();
    }
    Batch(Batch&&) noexcept = default;

    /// Returns the number of work requests from `next_unposted` to the end.
    uint32_t size() const {
        return next_unposted ? requests_.data() + requests_.size() - next_unposted : 0;
    }

    Request* next_unposted = nullptr;

private:
    void relink_requests() {
        ibv_sge* next_sge = sges_.data();
        auto bytes = reinterpret_cast<uintptr_t>(inline_data_.data());
        for (Request& request : requests_) {
            if (request.next) request.next = &request + 1;
            request.sg_list = std::exchange(next_sge, next_sge + request.num_sge);
            if (!is_inline(request)) continue;
            for (ibv_sge& sge : get_sges(request))
                sge.addr = std::exchange(bytes, bytes + sge.length);
        }
        next_unposted = requests_.data();
    }

    std::vector<Request> requests_;
    std::vector<ibv_sge> sges_;
    std::vector<std::byte> inline_data_;
};

}  // namespace pinbell::api
