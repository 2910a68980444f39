// The calls on the objects of a context. libibverbs itself
// serves ibv_ack_cq_events and ibv_ack_async_event, which touch only public fields.
#include "preload/dispatch.hpp"

EXPORT ibv_pd* ibv_alloc_pd(ibv_context* context) {
    return DISPATCH(context, alloc_pd)(context);
}

EXPORT int ibv_dealloc_pd(ibv_pd* pd) {
    return DISPATCH(pd, dealloc_pd)(pd);
}

EXPORT ibv_mr* ibv_reg_mr(ibv_pd* pd, void* address, size_t length, int access) {
    if (!is_pinbell_object(pd)) return REAL(ibv_reg_mr)(pd, address, length, access);
    return pinbell_private_verbs.reg_mr_iova2(pd, address, length,
                                              reinterpret_cast<uintptr_t>(address), access);
}

EXPORT ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* address, size_t length, uint64_t iova,
                               int access) {
    if (!is_pinbell_object(pd)) return REAL(ibv_reg_mr_iova)(pd, address, length, iova, access);
    return pinbell_private_verbs.reg_mr_iova2(pd, address, length, iova, access);
}

EXPORT ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* address, size_t length, uint64_t iova,
                                unsigned access) {
    return DISPATCH(pd, reg_mr_iova2)(pd, address, length, iova, access);
}

EXPORT int ibv_rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* address, size_t length,
                        int access) {
    return DISPATCH(mr, rereg_mr)(mr, flags, pd, address, length, access);
}

EXPORT ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                                 int access) {
    return DISPATCH(pd, reg_dmabuf_mr)(pd, offset, length, iova, fd, access);
}

EXPORT int ibv_dereg_mr(ibv_mr* mr) {
    return DISPATCH(mr, dereg_mr)(mr);
}

EXPORT ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
    return DISPATCH(context, create_comp_channel)(context);
}

EXPORT int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
    return DISPATCH(channel, destroy_comp_channel)(channel);
}

EXPORT int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
    return DISPATCH(channel, get_cq_event)(channel, cq, cq_context);
}

EXPORT ibv_cq* ibv_create_cq(ibv_context* context, int depth, void* cq_context,
                             ibv_comp_channel* channel, int vector) {
    return DISPATCH(context, create_cq)(context, depth, cq_context, channel, vector);
}

EXPORT int ibv_resize_cq(ibv_cq* cq, int depth) {
    return DISPATCH(cq, resize_cq)(cq, depth);
}

EXPORT int ibv_destroy_cq(ibv_cq* cq) {
    return DISPATCH(cq, destroy_cq)(cq);
}

EXPORT ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* attributes) {
    return DISPATCH(pd, create_srq)(pd, attributes);
}

EXPORT int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* attributes, int mask) {
    return DISPATCH(srq, modify_srq)(srq, attributes, mask);
}

EXPORT int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* attributes) {
    return DISPATCH(srq, query_srq)(srq, attributes);
}

EXPORT int ibv_destroy_srq(ibv_srq* srq) {
    return DISPATCH(srq, destroy_srq)(srq);
}

EXPORT ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attributes) {
    return DISPATCH(pd, create_ah)(pd, attributes);
}

EXPORT int ibv_init_ah_from_wc(ibv_context* context, uint8_t port, ibv_wc* wc, ibv_grh* grh,
                               ibv_ah_attr* attributes) {
    return DISPATCH(context, init_ah_from_wc)(context, port, wc, grh, attributes);
}

EXPORT ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh, uint8_t port) {
    if (!is_pinbell_object(pd)) return REAL(ibv_create_ah_from_wc)(pd, wc, grh, port);
    ibv_ah_attr attributes;
    if (pinbell_private_verbs.init_ah_from_wc(pd->context, port, wc, grh, &attributes) != 0)
        return nullptr;
    return pinbell_private_verbs.create_ah(pd, &attributes);
}

EXPORT int ibv_destroy_ah(ibv_ah* ah) {
    return DISPATCH(ah, destroy_ah)(ah);
}

EXPORT ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) {
    return DISPATCH(pd, create_qp)(pd, attributes);
}

EXPORT int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
    return DISPATCH(qp, modify_qp)(qp, attributes, mask);
}

EXPORT int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask, ibv_qp_init_attr* initial) {
    return DISPATCH(qp, query_qp)(qp, attributes, mask, initial);
}

EXPORT ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
    return DISPATCH(qp, qp_to_qp_ex)(qp);
}

EXPORT int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t lid) {
    return DISPATCH(qp, attach_mcast)(qp, gid, lid);
}

EXPORT int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t lid) {
    return DISPATCH(qp, detach_mcast)(qp, gid, lid);
}

EXPORT int ibv_destroy_qp(ibv_qp* qp) {
    return DISPATCH(qp, destroy_qp)(qp);
}
