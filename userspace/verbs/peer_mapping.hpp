// Maps or opens the memory behind an rkey of a QP's peer, for the application's own loads and
// stores. Both throw the reason if the range cannot be accessed in that way.
#pragma once

#include "verbs/extensions.hpp"
#include "verbs/queue_pair.hpp"

namespace pinbell::verbs {

class PeerMapping {
public:
    PeerMapping(ibv_qp* qp, PeerRange range);

    const link::RevocableMapping& get_mapping() const { return *mapping_; }

private:
    std::shared_ptr<Device> device_;  // its progress thread revokes the mapping
    std::shared_ptr<link::Peer> peer_;
    std::unique_ptr<link::RevocableMapping> mapping_;
};

/// Returns a descriptor that the application owns, and the range's offset in that file.
std::pair<int, uint64_t> open_peer_file(ibv_qp* qp, PeerRange range);

}  // namespace pinbell::verbs
