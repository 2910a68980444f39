#include "api/queue_pair.hpp"

#include "api/parse_number.hpp"
#include "os/random.hpp"

namespace pinbell::api {
namespace {

constexpr uint32_t max_service_level = 7;
constexpr uint32_t max_traffic_class = 255;
constexpr uint32_t max_psn = 0xffffff;
constexpr int max_reads_in_flight = 16;
constexpr uint32_t max_inline_bytes = 512;
constexpr uint32_t default_inline_bytes = 64;

uint32_t check_traffic_class(const char* name, uint32_t value) {
    if (value > max_traffic_class || value % 4 != 0)
        os::throw_error(EINVAL, "{} is {}; use a multiple of 4 from 0 to 255", name, value);
    return value;
}

ibv_qp_cap apply_default_capabilities(ibv_qp_cap requested, const ibv_device_attr& limits) {
    const auto apply_depth = [](const char* name, uint32_t& value) {
        if (value == 0) value = PINBELL_MIN_DEPTH;
        check_depth(name, value);
    };
    const auto apply_limit = [](const char* name, uint32_t& value, uint32_t default_value,
                                uint32_t max_value) {
        check_range(name, value, max_value);
        if (value == 0) value = default_value;
    };
    const uint32_t max_sge = std::min<uint32_t>(PINBELL_MAX_SGE, limits.max_sge);
    apply_depth("max_send_wr", requested.max_send_wr);
    apply_depth("max_recv_wr", requested.max_recv_wr);
    apply_limit("max_send_sge", requested.max_send_sge, max_sge, max_sge);
    apply_limit("max_recv_sge", requested.max_recv_sge, max_sge, max_sge);
    apply_limit("max_inline_data", requested.max_inline_data, default_inline_bytes,
                max_inline_bytes);
    return requested;
}

pinbell_qp_record make_qp_record(const Adapter& adapter, ibv_qp_type requested_type) {
    const int type = requested_type == 0 ? IBV_QPT_RC : requested_type;
    if (type != IBV_QPT_RC && type != IBV_QPT_UC)
        os::throw_error(EINVAL, "type is {}; use IBV_QPT_RC, IBV_QPT_UC, or 0 for RC", type);
    const int reads = std::min(
        {max_reads_in_flight, adapter.limits.max_qp_rd_atom, adapter.limits.max_qp_init_rd_atom});
    return {
        .gid = adapter.gid.gid,
        .psn = static_cast<uint32_t>(os::get_random_bits() & max_psn),
        .lid = adapter.port.lid,
        .gid_index = static_cast<uint8_t>(adapter.gid.gid_index),
        .mtu = static_cast<uint8_t>(adapter.port.active_mtu),
        .type = static_cast<uint8_t>(type),
        .reads_in_flight = static_cast<uint8_t>(reads),
        .retry_count =
            static_cast<uint8_t>(read_environment_number("PINBELL_RDMA_RETRY_CNT", 7, 7)),
        .timeout = static_cast<uint8_t>(read_environment_number("PINBELL_RDMA_TIMEOUT", 20, 31))};
}

/// 0 means unspecified, as in a record that the application has filled in itself.
uint8_t negotiate_limit(uint8_t local_limit, uint8_t peer_limit) {
    return peer_limit == 0 ? local_limit : std::min(local_limit, peer_limit);
}

}  // namespace

void check_qp_number(const char* name, uint32_t number) {
    if (number == 0 || number >= Device::qp_number_limit)
        os::throw_error(EINVAL, "{} is {}; use 1 to {}", name, number, Device::qp_number_limit - 1);
}

pinbell_qos select_qos(const pinbell_qos* requested) {
    if (requested) {
        check_range("service_level", requested->service_level, max_service_level);
        return {requested->service_level,
                check_traffic_class("traffic_class", requested->traffic_class)};
    }
    return {read_environment_number("PINBELL_RDMA_SL", 4, max_service_level),
            check_traffic_class("PINBELL_RDMA_TC", read_environment_number("PINBELL_RDMA_TC", 132,
                                                                           max_traffic_class))};
}

QueuePair::QueuePair(Device& device, CompletionQueue& send_cq, CompletionQueue& receive_cq,
                     const pinbell_qp_options& options)
    : send_queue(*this, send_cq),
      receive_queue(*this, receive_cq),
      adapter_(device.get_adapter()),
      capabilities_(apply_default_capabilities(options.capabilities, adapter_.limits)),
      record_(make_qp_record(adapter_, options.type)) {
    ibv_qp_init_attr init_attr{.send_cq = send_cq.get_native(),
                               .recv_cq = receive_cq.get_native(),
                               .cap = capabilities_,
                               .qp_type = static_cast<ibv_qp_type>(record_.type)};
    native_qp_ = adapter_.take_ownership(adapter_.calls->create_qp(device.get_pd(), &init_attr),
                                         adapter_.calls->destroy_qp, "create a queue pair");
    record_.qp_number = native_qp_->qp_num;
    // Allow everything here; each MR's access flags restrict remote access.
    unsigned access = IBV_ACCESS_REMOTE_WRITE;
    if (record_.type == IBV_QPT_RC) {
        access |= IBV_ACCESS_REMOTE_READ;
        if (adapter_.limits.atomic_cap != IBV_ATOMIC_NONE) access |= IBV_ACCESS_REMOTE_ATOMIC;
    }
    modify_state(
        {.qp_state = IBV_QPS_INIT, .qp_access_flags = access, .port_num = adapter_.port_number},
        IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    ++send_cq.work_queue_count;
    ++receive_cq.work_queue_count;
}

QueuePair::~QueuePair() {
    if (native_qp_) release_cqs();
}

void QueuePair::destroy() {
    {
        const std::lock_guard guard(lock);
        adapter_.destroy_object(native_qp_, "destroy the queue pair");
    }
    release_cqs();
}

void QueuePair::release_cqs() {
    for (CompletionQueue* cq : {&send_queue.get_cq(), &receive_queue.get_cq()}) {
        if (keepalive_socket_) cq->unwatch_keepalive_socket(keepalive_socket_);
        --cq->work_queue_count;
    }
    keepalive_socket_ = {};
}

ibv_qp* QueuePair::get_pinbell_qp() const {
    if (!adapter_.is_pinbell())
        os::throw_error(EOPNOTSUPP, "only pinbell0 supports this call; the device is {}",
                        adapter_.name);
    return get_native();
}

void QueuePair::check_not_connected() const {
    if (is_connected())
        os::throw_error(EINVAL, "qp_number {:#x} is connected already", get_number());
}

void QueuePair::check_peer(const pinbell_qp_record& peer) const {
    check_qp_number("peer->qp_number", peer.qp_number);
    check_range("peer->psn", peer.psn, max_psn);
    check_range("peer->mtu", peer.mtu, IBV_MTU_4096);
    if (peer.type != 0 && peer.type != record_.type)
        os::throw_error(EINVAL, "peer->type is {}; use this queue pair's, {}", peer.type,
                        record_.type);
}

void QueuePair::connect(const pinbell_qp_record& peer, pinbell_qos qos) {
    constexpr uint8_t rnr_delay_of_640_us = 12;
    constexpr uint8_t rnr_retry_infinite = 7;
    const std::lock_guard guard(lock);
    check_peer(peer);
    check_not_connected();
    const bool is_reliable = record_.type == IBV_QPT_RC;
    const uint8_t reads = negotiate_limit(record_.reads_in_flight, peer.reads_in_flight);
    modify_state({.qp_state = IBV_QPS_RTR,
                  .path_mtu = static_cast<ibv_mtu>(negotiate_limit(record_.mtu, peer.mtu)),
                  .rq_psn = peer.psn,
                  .dest_qp_num = peer.qp_number,
                  .ah_attr = {.grh = {.dgid = peer.gid,
                                      .sgid_index = record_.gid_index,
                                      .hop_limit = 64,
                                      .traffic_class = static_cast<uint8_t>(qos.traffic_class)},
                              .dlid = peer.lid,
                              .sl = static_cast<uint8_t>(qos.service_level),
                              .is_global = 1,
                              .port_num = adapter_.port_number},
                  .max_dest_rd_atomic = reads,
                  .min_rnr_timer = rnr_delay_of_640_us},
                 IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                     (is_reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0));
    modify_state({.qp_state = IBV_QPS_RTS,
                  .sq_psn = record_.psn,
                  .max_rd_atomic = reads,
                  .timeout = record_.timeout,
                  .retry_cnt = record_.retry_count,
                  .rnr_retry = rnr_retry_infinite},
                 IBV_QP_SQ_PSN | (is_reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                                    IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC
                                              : 0));
    is_connected_ = true;
}

void QueuePair::modify_state(ibv_qp_attr change, int mask) {
    adapter_.check_result(
        adapter_.calls->modify_qp(get_native(), &change, mask | IBV_QP_STATE),
        change.qp_state == IBV_QPS_RTR ? "reach the peer" : "change the queue pair's state");
}

void QueuePair::watch_keepalive_socket(os::Descriptor keepalive_socket) {
    keepalive_socket_ = std::move(keepalive_socket);
    for (CompletionQueue* cq : {&send_queue.get_cq(), &receive_queue.get_cq()})
        cq->watch_keepalive_socket(keepalive_socket_, [this] { set_error_state(); });
}

pinbell_qp_info QueuePair::query_info() {
    const std::lock_guard guard(lock);
    ibv_qp_attr attr{};
    ibv_qp_init_attr init_attr{};
    adapter_.check_result(
        adapter_.calls->query_qp(get_native(), &attr, IBV_QP_STATE | IBV_QP_AV, &init_attr),
        "query the queue pair");
    return {.capabilities = capabilities_,
            .state = attr.qp_state,
            .qos = {attr.ah_attr.sl, attr.ah_attr.grh.traffic_class}};
}

void QueuePair::set_error_state() {
    const std::lock_guard guard(lock);
    set_error_state_locked();
}

void QueuePair::set_error_state_locked() {
    if (get_native())
        os::catch_to_errno("moving a queue pair to the error state",
                           [&] { modify_state({.qp_state = IBV_QPS_ERR}, 0); });
}

}  // namespace pinbell::api

using namespace pinbell::api;

int pinbell_create_qp(pinbell_device* device, pinbell_cq* send_cq, pinbell_cq* receive_cq,
                      const pinbell_qp_options* options, pinbell_qp_record* record) {
    return call_control_path(__func__, [&] {
        Device& owner = Device::find(device);
        const auto find_device_cq = [&](pinbell_cq* pointer, const char* name) -> CompletionQueue& {
            CompletionQueue& cq = CompletionQueue::find(pointer, name);
            if (&cq.get_device() != &owner)
                pinbell::os::throw_error(ENOENT, "{} belongs to another device", name);
            return cq;
        };
        CompletionQueue& sends = find_device_cq(send_cq, "send_cq");
        CompletionQueue& receives = find_device_cq(receive_cq, "receive_cq");
        pinbell_qp_record& out = dereference(record, "record");
        const auto qp = std::make_shared<QueuePair>(
            owner, sends, receives,
            options ? check_struct_size(options, "options") : pinbell_qp_options{});
        owner.add(qp);
        out = qp->get_record();
    });
}

int pinbell_connect(pinbell_device* device, uint32_t qp_number, const pinbell_qp_record* peer,
                    const pinbell_qos* qos) {
    return call_control_path(__func__, [&] {
        QueuePair& qp = Device::find(device).find_qp(qp_number);
        qp.connect(dereference(peer, "peer"), select_qos(qos));
    });
}

int pinbell_destroy_qp(pinbell_device* device, uint32_t qp_number) {
    return call_control_path(__func__, [&] {
        Device& owner = Device::find(device);
        owner.remove(owner.find_qp(qp_number));
    });
}

int pinbell_query_qp(pinbell_device* device, uint32_t qp_number, pinbell_qp_info* info) {
    return call_control_path(__func__, [&] {
        copy_to_caller(info, "info", Device::find(device).find_qp(qp_number).query_info());
    });
}
