#include "verbs/peer_mapping.hpp"

namespace pinbell::verbs {
namespace {

constexpr os::Duration hello_timeout = std::chrono::seconds(2);

struct ResolvedRange {
    link::TxChannel& tx_channel;
    link::RemoteRange target;
    bool is_writable;
};

link::TxChannel& wait_for_tx_channel(Device& device, const link::Peer* peer) {
    const auto is_ready = [&] {
        device.get_process().get_peer_table().poll_control_sockets();
        return peer->is_dead() ||
               (peer->get_tx_channel() && peer->get_tx_channel()->reset_mapping_cache());
    };
    if (!peer) os::throw_error(ENOTCONN, "the queue pair is not connected to a running process");
    if (!os::wait_until(hello_timeout, is_ready) || !peer->get_tx_channel())
        os::throw_error(ENOTCONN, "the peer has not responded");
    return *peer->get_tx_channel();
}

ResolvedRange resolve_peer_range(Device& device, const QueuePair& queue_pair,
                                 const link::Peer* peer, PeerRange range) {
    link::TxChannel& tx_channel = wait_for_tx_channel(device, peer);
    link::RemoteRange target{.key = range.rkey,
                             .observed_epoch = tx_channel.load_revocation_epoch()};
    const auto remote = link::RemoteEndpoint::find_open(
        tx_channel.get_segment(), queue_pair.get_attributes().dest_qp_num, queue_pair.get_number(),
        tx_channel.get_link_id(), queue_pair.qp_type);
    if (!remote || peer->is_dead())
        os::throw_error(ENOTCONN, "the peer's queue pair is not connected to this one");
    if (!remote->has_access(IBV_ACCESS_REMOTE_READ))
        os::throw_error(EACCES, "the peer's qp_access_flags lack IBV_ACCESS_REMOTE_READ");
    target.connection = remote->get_connection();
    const link::AccessRequest access{remote->get_domain(),   range.rkey,
                                     IBV_ACCESS_REMOTE_READ, range.address,
                                     range.length_bytes,     target.connection};
    if (const auto error =
            link::check_remote_access(tx_channel.get_segment(), access, target.region);
        error != link::AccessError::none) {
        const int code = error == link::AccessError::out_of_bounds       ? EINVAL
                         : error == link::AccessError::permission_denied ? EACCES
                                                                         : ENOENT;
        throw os::Error(code,
                        link::format_access_error("rkey", tx_channel.get_segment(), access, error));
    }
    wait_for_tx_channel(device, peer);  // add_export was sent before the key was published
    target.offset = access.iova - target.region.iova;
    return {tx_channel, target,
            (target.region.access & IBV_ACCESS_REMOTE_WRITE) != 0 &&
                remote->has_access(IBV_ACCESS_REMOTE_WRITE)};
}

}  // namespace

PeerMapping::PeerMapping(ibv_qp* qp, PeerRange range) : device_(Device::open()) {
    QueuePair& queue_pair = get_object<QueuePair>(qp);
    peer_ = queue_pair.get_peer();
    // A revocation between the checks and the hazard's publication requires a retry.
    do {
        const auto [tx_channel, target, is_writable] =
            resolve_peer_range(*device_, queue_pair, peer_.get(), range);
        mapping_ = std::make_unique<link::RevocableMapping>(
            tx_channel.get_revocable_mappings(), target,
            tx_channel.get_remote_memory().create_range_mapping(target, range.length_bytes,
                                                                is_writable),
            range.length_bytes, is_writable);
    } while (mapping_->is_revoked());
}

std::pair<int, uint64_t> open_peer_file(ibv_qp* qp, PeerRange range) {
    QueuePair& queue_pair = get_object<QueuePair>(qp);
    const auto peer = queue_pair.get_peer();
    const ResolvedRange found = resolve_peer_range(*Device::open(), queue_pair, peer.get(), range);
    return {found.tx_channel.get_remote_memory().open_file(found.target.region),
            found.target.region.export_offset + found.target.offset};
}

}  // namespace pinbell::verbs
