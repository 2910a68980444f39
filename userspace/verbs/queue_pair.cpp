#include "verbs/queue_pair.hpp"

#include "verbs/qp_state_machine.hpp"

namespace pinbell::verbs {
namespace {

ibv_qp_init_attr validate_init_attr(const ibv_qp_init_attr_ex& init_attr) {
    if (init_attr.qp_type != IBV_QPT_RC && init_attr.qp_type != IBV_QPT_UC &&
        init_attr.qp_type != IBV_QPT_UD)
        os::throw_error(EOPNOTSUPP, "qp_type is {}; pinbell0 supports RC, UC and UD",
                        static_cast<int>(init_attr.qp_type));
    ibv_qp_cap capacity = init_attr.cap;
    if (init_attr.srq) capacity.max_recv_wr = capacity.max_recv_sge = 0;
    check_limit("max_send_wr", capacity.max_send_wr, max_queue_depth);
    check_limit("max_recv_wr", capacity.max_recv_wr, max_queue_depth);
    check_limit("max_send_sge", capacity.max_send_sge, max_sge);
    check_limit("max_recv_sge", capacity.max_recv_sge, max_sge);
    check_limit("max_inline_data", capacity.max_inline_data, max_inline_bytes);
    capacity.max_send_sge = std::max(capacity.max_send_sge, 1U);
    // As on adapters, inline data may use the space of the SGEs.
    capacity.max_inline_data =
        std::max<uint32_t>(capacity.max_inline_data, capacity.max_send_sge * sizeof(ibv_sge));
    if (!init_attr.srq) capacity.max_recv_sge = std::max(capacity.max_recv_sge, 1U);
    return {init_attr.qp_context, init_attr.send_cq,   init_attr.recv_cq, init_attr.srq, capacity,
            init_attr.qp_type,    init_attr.sq_sig_all};
}

ProtectionDomain& get_pd(Context& owner, const ibv_qp_init_attr_ex& init_attr) {
    check_supported(
        "comp_mask", init_attr.comp_mask,
        IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS);
    if ((init_attr.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) != 0)
        check_supported("create_flags", init_attr.create_flags, 0);
    if ((init_attr.comp_mask & IBV_QP_INIT_ATTR_PD) == 0)
        os::throw_error(EINVAL, "comp_mask lacks IBV_QP_INIT_ATTR_PD");
    return owner.get_owned<ProtectionDomain>(init_attr.pd);
}

}  // namespace

QueuePair::QueuePair(Context& owner, const ibv_qp_init_attr_ex& init_attr)
    : owner_(owner),
      device_(owner.get_device()),
      init_attr_(validate_init_attr(init_attr)),
      domain_(get_pd(owner, init_attr)),
      send_cq_(owner.get_owned<CompletionQueue>(init_attr.send_cq)),
      recv_cq_(owner.get_owned<CompletionQueue>(init_attr.recv_cq)),
      srq_(init_attr.srq ? &owner.get_owned<SharedReceiveQueue>(init_attr.srq) : nullptr),
      pd_state_(domain_.get_pd_state()),
      recv_pd_state_(srq_ ? srq_->get_pd_state() : pd_state_),
      refs_{RefCount::Ref(&domain_.ref_count), RefCount::Ref(&send_cq_.ref_count),
            RefCount::Ref(&recv_cq_.ref_count), RefCount::Ref(srq_ ? &srq_->ref_count : nullptr)},
      index_(device_.get_dispatcher()),
      qp_number_(device_.get_process().get_peer_table().get_process_index() << link::endpoint_bits |
                 index_.get_value()),
      stats_(device_.get_process().get_stats_segment(), qp_number_),
      receive_queue_(*this, recv_cq_, device_.get_process().get_segment(), init_attr_.cap, srq_),
      responder_(*this, receive_queue_, pd_state_.windows,
                 device_.get_process().get_segment().get_layout(), device_.get_address().get_lid()),
      send_queue_(*this, device_, pd_state_, send_cq_, init_attr_) {
    if ((init_attr.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0) {
        check_supported("send_ops_flags", init_attr.send_ops_flags,
                        get_supported_opcodes(init_attr.qp_type));
        builder_ = std::make_unique<RequestBuilder>(*this, init_attr.send_ops_flags,
                                                    !domain_.is_single_threaded());
    }
    if (domain_.is_single_threaded()) {
        lock_.set_single_threaded();
        receive_queue_.set_single_threaded();
    }
    context = &owner.context;
    qp_context = init_attr.qp_context;
    pd = &domain_;
    send_cq = init_attr.send_cq;
    recv_cq = init_attr.recv_cq;
    srq = init_attr.srq;
    qp_num = qp_number_;
    qp_type = init_attr.qp_type;
    if (is_ud()) recv_pd_state_.datagram_qps.insert(this);
}

void QueuePair::check_unused() {
    if (!responder_.groups.empty())
        os::throw_error(EBUSY, "the QP is attached to {} multicast groups",
                        responder_.groups.size());
}

void QueuePair::tear_down() {
    {
        const std::lock_guard guard(lock_);
        reset();
    }
    for (const ibv_gid& group : responder_.groups)
        device_.get_multicast_table().remove_member(group, qp_number_);
    device_.get_pending_qps().remove(*this);
    pd_state_.windows.revoke_windows_of_qp(qp_number_);
    owner_.get_async_events().discard(event_counter_);
    wait_for_requester();
    recv_pd_state_.datagram_qps.erase(this);
    const auto [bytes, module_bytes] = stats_.get_byte_counts();
    os::log_info("QP {:#x} moved mapped={} copied={} assisted={} queued={} module={} bytes",
                 get_number(), bytes[0], bytes[1], bytes[2], bytes[3], module_bytes);
}

void QueuePair::wait_for_requester() {
    const std::lock_guard guard(lock_);
    activity_.mark_idle();
}

void QueuePair::wait_for_datagram_delivery() {
    const std::lock_guard delivery_guard(get_datagram_lock());
}

void QueuePair::wait_for_event_acks() {
    event_counter_.wait_for_event_acks<ibv_qp>(*this, events_completed);
}

int QueuePair::post_send(ibv_send_wr* wr, ibv_send_wr** bad_wr) {
    const std::lock_guard guard(lock_);
    int error = 0;
    uint32_t count = 0;
    for (ibv_send_wr* next = wr; next; next = next->next, ++count) {
        if ((error = send_queue_.check_wr(*next, count)) != 0) [[unlikely]] {
            *bad_wr = next;
            break;
        }
    }
    post_checked(wr, count);
    return error;
}

int QueuePair::post_all_or_none(const ibv_send_wr& first) {
    const std::lock_guard guard(lock_);
    uint32_t preceding_count = 0;
    for (const ibv_send_wr* wr = &first; wr; wr = wr->next) {
        if (const int error = send_queue_.check_wr(*wr, preceding_count++)) [[unlikely]]
            return error;
    }
    post_checked(&first, preceding_count);
    return 0;
}

void QueuePair::post_checked(const ibv_send_wr* first, uint32_t count) {
    activity_.mark_active();
    send_queue_.post(first, count);
    send_cq_.record_send();
    recv_cq_.record_send();
    if (!send_queue_.is_empty()) [[unlikely]]
        continue_deferred_wqes();
}

void QueuePair::continue_deferred_wqes() {
    if (!send_queue_.can_skip_advance(is_cq_armed()))
        return make_progress(ProgressSource::application, true);
    device_.get_pending_qps().keep_listed(*this);
}

bool QueuePair::resume(ProgressSource source) {
    const std::lock_guard guard(lock_);
    make_progress(source, false);
    return send_queue_.has_deferred_retry_error();
}

void QueuePair::report_retry_error(ProgressSource source) {
    const std::lock_guard guard(lock_);
    if (!send_queue_.has_deferred_retry_error()) return;
    if (peer_) device_.get_dispatcher().deliver(*peer_);
    send_queue_.release_retry_error();
    make_progress(source, false);
}

/// Advances both work queues, and adds the QP to the pending list if work remains.
void QueuePair::make_progress(ProgressSource source, bool busy_wait) {
    const bool may_sleep = source == ProgressSource::progress_thread || is_cq_armed();
    if (!send_queue_.is_empty()) activity_.mark_active();
    send_queue_.advance(busy_wait, may_sleep);
    // A thread that sleeps between steps needs a doorbell for each.
    const bool was_doorbell_armed = is_doorbell_armed_;
    arm_peer_doorbell(may_sleep && (send_queue_.needs_doorbell() || get_state() == IBV_QPS_ERR));
    if (is_doorbell_armed_ && !was_doorbell_armed) send_queue_.advance(false, may_sleep);
    const ibv_qp_state qp_state = get_state();
    if (qp_state >= IBV_QPS_SQE) send_queue_.flush();
    bool is_finished = !send_queue_.is_active();
    if (qp_state == IBV_QPS_ERR) {
        is_finished = detach_responder(false);
        if (is_finished) receive_queue_.flush();
    } else if (qp_state != IBV_QPS_SQD) {
        is_finished = send_queue_.is_empty();
    } else if (is_finished && std::exchange(is_draining_, false) &&
               attributes_.en_sqd_async_notify != 0) {
        raise_event(IBV_EVENT_SQ_DRAINED);
    }
    if (is_finished) return arm_peer_doorbell(false);
    if (is_doorbell_armed_ && qp_state == IBV_QPS_RTS && send_queue_.awaits_only_srq())
        return device_.get_pending_qps().add_awaiting_doorbell(*this);
    // Only a poll or the timer reports a retry error, so posts and queries must not postpone the
    // timer.
    device_.get_pending_qps().add(
        *this, send_queue_.has_deferred_retry_error() ? ProgressSource::progress_thread : source);
}

void QueuePair::send_deferred_datagrams() {
    const std::lock_guard guard(lock_);
    activity_.mark_active();
    send_queue_.send_deferred_datagrams();
}

void QueuePair::arm_peer_doorbell(bool is_armed) {
    if (peer_ && std::exchange(is_doorbell_armed_, is_armed) != is_armed)
        peer_->get_doorbell().update_armed_count(is_armed);
}

void QueuePair::raise_event(ibv_event_type event) {
    owner_.get_async_events().push({.element = {.qp = this}, .event_type = event}, event_counter_);
}

void QueuePair::enter_error_state(std::optional<ibv_event_type> event) {
    if (state_.exchange(IBV_QPS_ERR) == IBV_QPS_ERR) return;
    device_.get_process().get_segment().close_endpoint(get_number());
    device_.get_pending_qps().add(*this, ProgressSource::progress_thread);
    if (event) raise_event(*event);
}

void QueuePair::enter_send_error_state() {
    if (init_attr_.qp_type == IBV_QPT_RC) return enter_error_state();
    if (ibv_qp_state before = get_state(); before != IBV_QPS_ERR)
        state_.compare_exchange_strong(before, IBV_QPS_SQE);
}

void QueuePair::modify(const ibv_qp_attr& attr, int mask) {
    const std::lock_guard setup_guard(owner_.get_setup_lock());
    const std::lock_guard guard(lock_);
    const ibv_qp_state from = get_state();
    const ibv_qp_state to = check_transition(init_attr_.qp_type, from, attr, mask);
    if ((mask & IBV_QP_AV) != 0) device_.get_address().check_destination(attr.ah_attr, false);
    // The only step that can fail precedes every change.
    if (to == IBV_QPS_RTR) bind_peer(attr.dest_qp_num);

    if (from == IBV_QPS_RTS && to == IBV_QPS_SQD) attributes_.en_sqd_async_notify = 0;
    merge_attributes(attributes_, attr, mask);
    link::EndpointEntry& endpoint =
        device_.get_process().get_segment().get_endpoint_entry(get_number());
    endpoint.access.store(attributes_.qp_access_flags, std::memory_order_relaxed);
    endpoint.rnr_timer.store(attributes_.min_rnr_timer, std::memory_order_relaxed);
    endpoint.qkey.store(attributes_.qkey, std::memory_order_relaxed);
    endpoint.arm_word_index.store(recv_cq_.get_arm_word_index(), std::memory_order_relaxed);
    endpoint.is_establishing.store(to == IBV_QPS_RTR, std::memory_order_relaxed);
    enter_state(from, to);
    state = to;
    make_progress(ProgressSource::application, false);
}

QueuePair::PeerBindings::PeerBindings(QueuePair& qp, const std::shared_ptr<link::Peer>& peer)
    : importers{{qp.pd_state_.domain.get_exports(), peer},
                {qp.recv_pd_state_.domain.get_exports(), peer}},
      subscriptions{{qp.send_cq_, *peer}, {qp.recv_cq_, *peer}} {}

void QueuePair::bind_peer(uint32_t remote_qp_number) {
    if (is_ud()) {
        device_.get_datagram_sources().add_cq(recv_cq_);
        is_subscribed_to_all_peers_ = true;
    } else if (auto peer = device_.get_process().get_peer_table().connect_peer(
                   link::get_process_index(remote_qp_number))) {
        peer_bindings_.emplace(*this, peer);
        peer_ = std::move(peer);
    }
}

void QueuePair::enter_state(ibv_qp_state from, ibv_qp_state to) {
    if (to == IBV_QPS_RESET) return reset();
    if (to == IBV_QPS_ERR) {
        send_queue_.send_deferred_datagrams();
        enter_error_state();
        detach_responder(true);
        return;
    }
    // The responder may have moved the QP to ERR meanwhile.
    if (from == to || !state_.compare_exchange_strong(from, to)) return;
    is_draining_ = to == IBV_QPS_SQD;
    if (to == IBV_QPS_RTR && peer_) open_connection();
    if (to == IBV_QPS_RTR && is_ud()) open_for_datagrams();
    if (from == IBV_QPS_RTR) {
        send_queue_.get_requester().connect(peer_.get(), attributes_.dest_qp_num,
                                            was_connected_ ? link::no_psn : attributes_.sq_psn);
    }
}

link::Endpoint QueuePair::make_endpoint() const {
    return {.peer_qp_number = attributes_.dest_qp_num,
            .link_id = peer_ ? peer_->get_link_id() : 0,
            .type = init_attr_.qp_type,
            .domain = pd_state_.domain.get_id(),
            .receive_domain = recv_pd_state_.domain.get_id(),
            .first_psn = was_connected_ ? link::no_psn : attributes_.rq_psn,
            .rq_index = srq_ ? srq_->get_index() : qp_number_,
            .recv_ring = receive_queue_.get_ring()};
}

void QueuePair::open_connection() {
    receive_queue_.connect(peer_, attributes_.dest_qp_num);

    const std::lock_guard delivery_guard(peer_->get_inbound_lock());
    connection_ = device_.get_process().get_segment().open_endpoint(qp_number_, make_endpoint());
    responder_.open(connection_, make_endpoint(), peer_.get());
    device_.get_dispatcher().attach(qp_number_, *peer_, responder_);
}

void QueuePair::open_for_datagrams() {
    const std::lock_guard delivery_guard(get_datagram_lock());
    connection_ = device_.get_process().get_segment().open_endpoint(qp_number_, make_endpoint());
    responder_.open(connection_, make_endpoint(), peer_.get());
    device_.get_dispatcher().attach_for_datagrams(qp_number_, &responder_);
}

/// Revokes the connection. Returns false if the peer still holds a hazard on it.
bool QueuePair::detach_responder(bool wait) {
    if (connection_ == 0) return true;
    link::LocalProcess& process = device_.get_process();
    process.get_segment().close_endpoint(get_number());
    if (is_ud()) {
        device_.get_datagram_sources().deliver_all();
        const std::lock_guard delivery_guard(get_datagram_lock());
        device_.get_dispatcher().attach_for_datagrams(qp_number_, nullptr);
        connection_ = 0;
        return true;
    }
    const auto pattern = link::HazardFilter::match_connection(connection_);
    if (!(wait ? process.wait_for_quiescence(*peer_, pattern)
               : process.is_quiescent(*peer_, pattern)))
        return false;
    const std::lock_guard delivery_guard(peer_->get_inbound_lock());
    device_.get_dispatcher().detach(get_number());
    connection_ = 0;
    return true;
}

void QueuePair::reset() {
    send_queue_.send_deferred_datagrams();
    // A reset discards the CQEs, so the application may already have freed the receive buffers.
    if (connection_ != 0) {
        const std::lock_guard delivery_guard(is_ud() ? get_datagram_lock()
                                                     : peer_->get_inbound_lock());
        responder_.close();
    }
    if (!detach_responder(true)) {
        enter_error_state();
        os::throw_error(EBUSY,
                        "the peer is stopped during a copy; resume or terminate it, then retry");
    }
    send_queue_.clear();
    arm_peer_doorbell(false);
    peer_bindings_.reset();
    was_connected_ |= std::exchange(peer_, nullptr) != nullptr;
    if (std::exchange(is_subscribed_to_all_peers_, false))
        device_.get_datagram_sources().remove_cq(recv_cq_);
    state_ = IBV_QPS_RESET;
    receive_queue_.clear();
    attributes_ = {};
}

void QueuePair::query(ibv_qp_attr& attr, ibv_qp_init_attr& init_attr) {
    const std::lock_guard guard(lock_);
    // An adapter would already have processed these messages.
    if (peer_) device_.get_dispatcher().deliver(*peer_);
    if (is_ud()) device_.get_datagram_sources().deliver_all();
    make_progress(ProgressSource::application, false);
    attr = attributes_;
    state = attr.qp_state = attr.cur_qp_state = get_state();
    attr.sq_draining = state == IBV_QPS_SQD && is_draining_;
    attr.cap = init_attr_.cap;
    init_attr = init_attr_;
}

void QueuePair::attach_multicast(const ibv_gid& group, uint16_t lid) {
    if (!is_ud())
        os::throw_error(EINVAL, "qp_type is {}; multicast requires UD", static_cast<int>(qp_type));
    if (!is_multicast(group) || (lid != 0 && (lid < first_multicast_lid || lid == UINT16_MAX)))
        os::throw_error(
            EINVAL, "gid starts with {:#x} and lid is {:#x}; expected 0xff and 0xc000 to 0xfffe",
            group.raw[0], lid);
    const std::lock_guard setup_guard(owner_.get_setup_lock());
    std::vector<ibv_gid> groups = responder_.groups;
    std::erase_if(groups, [&](const ibv_gid& other) { return is_same_gid(other, group); });
    groups.push_back(group);
    if (groups.size() > max_groups_per_qp)
        os::throw_error(ENOMEM, "a QP attaches to at most {} multicast groups", max_groups_per_qp);
    device_.get_multicast_table().add_member(group, qp_number_);
    const std::lock_guard delivery_guard(get_datagram_lock());
    responder_.groups.swap(groups);
}

void QueuePair::detach_multicast(const ibv_gid& group) {
    const std::lock_guard setup_guard(owner_.get_setup_lock());
    device_.get_multicast_table().remove_member(group, qp_number_);
    device_.get_datagram_sources().deliver_all();
    const std::lock_guard delivery_guard(get_datagram_lock());
    if (std::erase_if(responder_.groups,
                      [&](const ibv_gid& other) { return is_same_gid(other, group); }) == 0)
        os::throw_error(EINVAL, "the QP is not attached to that multicast group");
}

std::shared_ptr<link::Peer> QueuePair::get_peer() {
    const std::lock_guard guard(lock_);
    return peer_;
}

link::ByteCounters QueuePair::get_counters() {
    const std::lock_guard guard(lock_);
    return stats_.get_byte_counts();
}

}  // namespace pinbell::verbs
