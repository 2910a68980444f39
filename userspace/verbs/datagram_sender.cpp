#include "verbs/datagram_sender.hpp"

#include <endian.h>

#include <bit>
#include <cstring>
#include <utility>

#include "os/log.hpp"

namespace pinbell::verbs {

using link::RingHeader;

IssueResult DatagramSender::execute(const ibv_send_wr& wr, WqeState& state, uint32_t local_qkey) {
    Datagram datagram{*static_cast<const AddressVector*>(wr.wr.ud.ah)};
    const auto length = datagram.local.resolve(wr, device_.get_process().get_segment().get_layout(),
                                               domain_, qp_number_, mtu_bytes);
    if (!length) return state.fail(length.error());
    state.length = datagram.length = *length;

    const bool has_grh = datagram.address_vector.has_grh;
    const bool uses_local_qkey = static_cast<int32_t>(wr.wr.ud.remote_qkey) < 0;
    datagram.header = {
        .opcode = link::RingOpcode::datagram,
        .flags = static_cast<uint8_t>(opcode_table[wr.opcode].last_flags | get_header_flags(wr) |
                                      (has_grh ? RingHeader::with_grh : 0)),
        .length = static_cast<uint16_t>(state.length + (has_grh ? sizeof(ibv_grh) : 0)),
        .key = uses_local_qkey ? local_qkey : wr.wr.ud.remote_qkey,
        .immediate_data = wr.imm_data,
        .address = std::bit_cast<uint64_t>(
            link::DatagramSource{qp_number_, datagram.address_vector.service_level})};
    if (datagram.address_vector.is_multicast_group()) [[unlikely]]
        return send_to_group(datagram, state);
    return send_to_qp(wr.wr.ud.remote_qpn & psn_mask, datagram);
}

void DatagramSender::Datagram::copy_to(std::byte* buffer, size_t) const {
    if (address_vector.has_grh) {
        // paylen also counts the BTH, the DETH and the ICRC.
        constexpr uint32_t headers_bytes = 12 + 8 + 4;
        const uint32_t immediate_bytes = (header.flags & RingHeader::with_immediate) != 0 ? 4 : 0;
        ibv_grh grh = address_vector.grh;
        grh.paylen = htobe16(os::round_up(length, 4) + headers_bytes + immediate_bytes);
        std::memcpy(buffer, &grh, sizeof grh);
        buffer += sizeof grh;
    }
    local.copy_to(buffer, length);
}

IssueResult DatagramSender::send_to_group(Datagram& datagram, WqeState& state) {
    constexpr size_t max_cached_group_count = 4096;
    const ibv_gid& group = datagram.address_vector.grh.dgid;
    IssueResult result;
    const int error = os::catch_to_errno("sending to a multicast group", [&] {
        if (groups_.size() > max_cached_group_count) groups_.clear();
        auto& members = groups_[{group.global.interface_id, group.global.subnet_prefix}];
        device_.get_multicast_table().update_members(group, members);
        for (const uint32_t member_qp_number : members.qp_numbers) {
            if (member_qp_number <= state.done_bytes) continue;
            result = send_to_qp(member_qp_number, datagram);
            if (!result) return;
            if (!process_ && !device_.get_process().get_peer_table().connect_peer(
                                 link::get_process_index(member_qp_number)))
                device_.get_multicast_table().remove_member(group, member_qp_number);
            state.done_bytes = member_qp_number;
        }
    });
    return error == 0 ? result : state.fail(IBV_WC_GENERAL_ERR);
}

/// A dropped datagram counts as issued.
IssueResult DatagramSender::send_to_qp(uint32_t remote_qp_number, Datagram& datagram) {
    if (remote_qp_number != destination_qp_number_ || !process_ || process_->peer->is_dead())
        select_destination(remote_qp_number);
    if (!process_) return {};
    if (!process_->peer->get_tx_channel())
        device_.get_process().get_peer_table().poll_control_sockets();
    link::TxChannel* tx_channel = process_->peer->get_tx_channel();
    if (is_batching_ && (!tx_channel || !process_->batch.is_empty())) [[unlikely]]
        return add_to_batch(remote_qp_number, datagram);
    if (!tx_channel) return process_->is_unresponsive ? IssueResult{} : issue::peer_not_ready;

    const auto remote = link::RemoteEndpoint::find_open(tx_channel->get_segment(), remote_qp_number,
                                                        0, 0, IBV_QPT_UD);
    if (!remote || remote->get_qkey() != datagram.header.key) [[unlikely]] {
        os::log_info("QP {:#x}: dropped a datagram, since QP {:#x} {}", qp_number_,
                     remote_qp_number,
                     remote ? "has a different Q_Key" : "is not a UD QP that is ready to receive");
        return {};
    }
    Destination& destination = *destination_;
    if (destination.connection != remote->get_connection()) [[unlikely]] {
        destination = {remote->get_connection()};
        tx_channel->request_peer_progress();  // makes its CQ subscribe to this process
    }
    const int32_t srq_limit = remote->get_srq_limit();
    if (destination.credit <= srq_limit) {
        // Read first, so that no message is missing from both counts.
        const auto in_flight_count = static_cast<int32_t>(tx_channel->count_unacknowledged());
        destination.credit = remote->estimate_available_wqes() - in_flight_count;
    }
    datagram.header.connection = destination.connection;
    if (destination.credit > 0 && tx_channel->enqueue_unacknowledged(datagram.header, datagram))
        [[likely]] {
        if (--destination.credit < srq_limit)
            tx_channel->request_peer_progress();  // the SRQ limit event must not wait for a poll
        counters_.add_bytes(link::Path::queued, datagram.length);
        if (sends_until_exclusive_ != 0) --sends_until_exclusive_;
        return {};
    }
    if (is_batching_) return add_to_batch(remote_qp_number, datagram);
    is_stalled_without_receive_ = remote->estimate_available_wqes() <= 0;
    posted_count_at_stall_ = remote->get_posted_count();
    return posted_count_at_stall_ == destination.posted_count_at_timeout ? IssueResult{}
                                                                         : issue::would_block;
}

IssueResult DatagramSender::add_to_batch(uint32_t remote_qp_number, Datagram& datagram) {
    datagram.header.connection = remote_qp_number;
    os::catch_to_errno("sending a datagram", [&] {
        process_->batch.append_datagram(datagram.header, datagram);
        counters_.add_bytes(link::Path::queued, datagram.length);
    });
    return {};
}

void DatagramSender::send_batches() {
    is_batching_ = false;
    for (auto& [process_index, process] : processes_) {
        if (process.batch.is_empty()) continue;
        os::catch_to_errno("sending datagrams", [&] {
            link::ControlMessage message{{.type = link::ControlHeader::datagrams}};
            message.descriptors.push_back(std::exchange(process.batch, {}).create_file());
            device_.get_process().get_peer_table().send_message(*process.peer, std::move(message));
        });
    }
}

void DatagramSender::select_destination(uint32_t remote_qp_number) {
    constexpr uint32_t exclusive_send_count = 1024;
    if (destination_qp_number_ != 0 && destination_qp_number_ != remote_qp_number)
        sends_until_exclusive_ = exclusive_send_count;
    destination_qp_number_ = remote_qp_number;
    process_ = nullptr;
    const auto find_destination = [&] {
        const uint32_t process_index = link::get_process_index(remote_qp_number);
        auto found = processes_.find(process_index);
        if (found == processes_.end() || found->second.peer->is_dead()) {
            std::erase_if(processes_,
                          [](const auto& entry) { return entry.second.peer->is_dead(); });
            auto peer = device_.get_process().get_peer_table().connect_peer(process_index);
            if (!peer) return;
            found = processes_.insert_or_assign(process_index, Process{std::move(peer)}).first;
        }
        destination_ = &found->second.destinations[remote_qp_number];
        process_ = &found->second;
    };
    os::catch_to_errno("sending a datagram", find_destination);
}

void DatagramSender::request_peer_progress() const {
    if (link::TxChannel* tx_channel = process_ ? process_->peer->get_tx_channel() : nullptr;
        tx_channel && tx_channel->count_unacknowledged() != 0)
        tx_channel->request_peer_progress();
}

void DatagramSender::start_dropping() {
    os::log_info("QP {:#x}: dropping datagrams, since QP {:#x} has stopped receiving", qp_number_,
                 destination_qp_number_);
    process_->is_unresponsive = true;
    destination_->posted_count_at_timeout = posted_count_at_stall_;
}

void DatagramSender::clear() {
    process_ = nullptr;
    destination_qp_number_ = sends_until_exclusive_ = 0;
    processes_.clear();
    groups_.clear();
}

}  // namespace pinbell::verbs
