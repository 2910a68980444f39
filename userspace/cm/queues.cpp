#include "cm/queues.hpp"

#include <cstring>
#include <tuple>

#include "cm/process.hpp"

namespace pinbell::cm {
namespace {

/// If `requested_cq` is null, sets it to the id's CQ, which is created if necessary.
void assign_default_cq(Id& id, ibv_cq*& requested_cq, ibv_cq*& cq, ibv_comp_channel*& channel,
                       uint32_t depth) {
    if (requested_cq && cq && requested_cq != cq)
        os::throw_error(EINVAL, "the id already has a different completion queue");
    if (requested_cq) return;
    if (!cq) {
        channel =
            check_verb(device_calls.create_comp_channel(id.verbs), "create a completion channel");
        cq = check_verb(device_calls.create_cq(id.verbs, static_cast<int>(std::max(depth, 1U)),
                                               static_cast<rdma_cm_id*>(&id), channel, 0),
                        "create a completion queue");
    }
    requested_cq = cq;
}

/// Releases the lock: destruction waits for event acknowledgements, possibly from a thread that
/// calls into this layer.
void destroy_with_cqs(Id& id, ibv_qp* qp) {
    const std::array cqs{std::exchange(id.send_cq, nullptr), std::exchange(id.recv_cq, nullptr)};
    const std::array channels{std::exchange(id.send_cq_channel, nullptr),
                              std::exchange(id.recv_cq_channel, nullptr)};
    const UnlockGuard unlock_guard;
    if (qp) device_calls.destroy_qp(qp);
    if (cqs[0]) device_calls.destroy_cq(cqs[0]);
    if (cqs[1] && cqs[1] != cqs[0]) device_calls.destroy_cq(cqs[1]);
    if (channels[0]) device_calls.destroy_comp_channel(channels[0]);
    if (channels[1] && channels[1] != channels[0]) device_calls.destroy_comp_channel(channels[1]);
}

/// A QP or SRQ uses the id's protection domain unless `request` specifies one.
template <class Request>
void assign_default_pd(const Id& id, Request& request, uint32_t pd_bit) {
    id.check_has_device();
    if ((request.comp_mask & pd_bit) == 0 || !request.pd) request.pd = id.pd;
    request.comp_mask |= pd_bit;
    if (request.pd->context != id.verbs)
        os::throw_error(EINVAL, "pd->context differs from id->verbs");
}

/// The extended attributes begin with the plain ones, which also receive the output values.
template <class Extended, class Plain>
void create_extended(void (*create)(Id&, Extended*), Id& id, Extended extended, Plain* plain,
                     size_t shared_bytes) {
    std::memcpy(&extended, &dereference(plain, "init_attr"), shared_bytes);
    create(id, &extended);
    std::memcpy(plain, &extended, shared_bytes);
}

}  // namespace

void create_qp(Id& id, ibv_pd* pd, ibv_qp_init_attr* request) {
    create_extended(create_qp_ex, id, {.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd}, request,
                    offsetof(ibv_qp_init_attr_ex, comp_mask));
}

void create_qp_ex(Id& id, ibv_qp_init_attr_ex* init_attr) {
    ibv_qp_init_attr_ex& request = dereference(init_attr, "init_attr");
    if (id.qp) os::throw_error(EINVAL, "the id already has a queue pair");
    assign_default_pd(id, request, IBV_QP_INIT_ATTR_PD);
    if (id.is_on_hardware()) return id.rdmacm_id->call(&pinbell_cm_calls::create_qp_ex, init_attr);
    if (!request.srq) request.srq = id.srq;
    const std::pair requested_cqs(request.send_cq, request.recv_cq);
    ibv_qp* qp = nullptr;
    try {
        assign_default_cq(id, request.send_cq, id.send_cq, id.send_cq_channel,
                          request.cap.max_send_wr);
        assign_default_cq(id, request.recv_cq, id.recv_cq, id.recv_cq_channel,
                          request.cap.max_recv_wr);
        qp = check_verb(verbs_get_ctx(id.verbs)->create_qp_ex(id.verbs, init_attr),
                        "create the queue pair");
        prepare_qp(id, *qp);
    } catch (...) {
        std::tie(request.send_cq, request.recv_cq) = requested_cqs;  // so that the caller can retry
        destroy_with_cqs(id, qp);
        throw;
    }
    id.pd = qp->pd;
    id.qp = qp;
}

void destroy_qp(Id& id) {
    if (!id.qp) return;
    if (id.is_on_hardware()) return id.rdmacm_id->destroy_queue(rdmacm_calls->destroy_qp);
    id.groups.detach_all();
    destroy_with_cqs(id, std::exchange(id.qp, nullptr));
}

void create_srq(Id& id, ibv_pd* pd, ibv_srq_init_attr* request) {
    create_extended(create_srq_ex, id,
                    {.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
                     .srq_type = id.qp_type == IBV_QPT_XRC_RECV ? IBV_SRQT_XRC : IBV_SRQT_BASIC,
                     .pd = pd},
                    request, offsetof(ibv_srq_init_attr_ex, comp_mask));
}

void create_srq_ex(Id& id, ibv_srq_init_attr_ex* init_attr) {
    ibv_srq_init_attr_ex& request = dereference(init_attr, "init_attr");
    if (id.srq) os::throw_error(EINVAL, "the id already has a shared receive queue");
    if ((request.comp_mask & IBV_SRQ_INIT_ATTR_TYPE) == 0)
        os::throw_error(EINVAL, "comp_mask lacks IBV_SRQ_INIT_ATTR_TYPE");
    assign_default_pd(id, request, IBV_SRQ_INIT_ATTR_PD);
    if (id.is_on_hardware()) return id.rdmacm_id->call(&pinbell_cm_calls::create_srq_ex, init_attr);
    id.srq = check_verb(verbs_get_ctx(id.verbs)->create_srq_ex(id.verbs, init_attr),
                        "create the shared receive queue");
}

void destroy_srq(Id& id) {
    if (!id.srq) return;
    if (id.is_on_hardware()) return id.rdmacm_id->destroy_queue(rdmacm_calls->destroy_srq);
    ibv_srq* srq = std::exchange(id.srq, nullptr);
    const UnlockGuard unlock_guard;
    device_calls.destroy_srq(srq);
}

void copy_queues(const rdma_cm_id& from, rdma_cm_id& to) {
    to.qp = from.qp;
    to.srq = from.srq;
    to.send_cq = from.send_cq;
    to.recv_cq = from.recv_cq;
    to.send_cq_channel = from.send_cq_channel;
    to.recv_cq_channel = from.recv_cq_channel;
}

}  // namespace pinbell::cm
