// The verbs that applications call through ibv_context's function pointers, which need no
// interposition.
#include "verbs/device_memory.hpp"
#include "verbs/memory_region.hpp"
#include "verbs/queries.hpp"
#include "verbs/queue_pair.hpp"
#include "verbs/return_conventions.hpp"

namespace pinbell::verbs {
namespace {

// The data path. Without gnu::hot, GCC treats the code behind the many checks as cold, and copies
// structs there with `rep movs`.

[[gnu::hot, gnu::flatten]] int post_send(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr) {
    auto& queue_pair = *static_cast<QueuePair*>(qp);
    if (queue_pair.is_usable()) [[likely]]
        return queue_pair.post_send(wr, bad_wr);
    *bad_wr = wr;
    return EINVAL;
}

[[gnu::hot, gnu::flatten]] int post_recv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) {
    auto& queue_pair = *static_cast<QueuePair*>(qp);
    if (queue_pair.is_usable()) [[likely]]
        return queue_pair.post_recv(wr, bad_wr);
    *bad_wr = wr;
    return EINVAL;
}

[[gnu::hot, gnu::flatten]] int post_srq_recv(ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) {
    auto& queue = *static_cast<SharedReceiveQueue*>(srq);
    if (queue.is_usable()) [[likely]]
        return queue.post(wr, bad_wr);
    *bad_wr = wr;
    return EINVAL;
}

int bind_mw(ibv_qp* qp, ibv_mw* window, ibv_mw_bind* bind) {
    ibv_send_wr wr{.wr_id = bind->wr_id,
                   .opcode = IBV_WR_BIND_MW,
                   .send_flags = bind->send_flags | send_flag_bind_type_1};
    wr.bind_mw = {window, ibv_inc_rkey(window->rkey), bind->bind_info};
    ibv_send_wr* bad_wr = nullptr;
    const int error = ibv_post_send(qp, &wr, &bad_wr);
    if (error == 0) window->rkey = wr.bind_mw.rkey;
    return error;
}

[[gnu::hot, gnu::flatten]] int poll_cq(ibv_cq* cq, int count, ibv_wc* out) {
    auto& queue = *static_cast<CompletionQueue*>(cq);
    return queue.is_usable() ? queue.poll(count, out) : -EINVAL;
}

int req_notify_cq(ibv_cq* cq, int solicited_only) {
    auto& queue = *static_cast<CompletionQueue*>(cq);
    if (!queue.is_usable()) return EINVAL;
    queue.arm(solicited_only != 0);
    return 0;
}

// Queries.

int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* input,
                    ibv_device_attr_ex* out, size_t size) {
    return call_returning_errno("ibv_query_device", [&] {
        if (input && input->comp_mask != 0)
            os::throw_error(EINVAL, "comp_mask is {:#x}; expected 0", input->comp_mask);
        copy_to_caller(out, size, make_device_attr(get_port_address(context)));
    });
}

int query_device_compat(ibv_context* context, ibv_device_attr* out) {
    return query_device_ex(context, nullptr, reinterpret_cast<ibv_device_attr_ex*>(out),
                           sizeof *out);
}

int query_port_sized(ibv_context* context, uint8_t port, ibv_port_attr* out, size_t size) {
    return call_returning_errno("ibv_query_port", [&] {
        copy_to_caller(out, size, make_port_attr(get_device_for_query(context), port));
    });
}

int query_port_compat(ibv_context* context, uint8_t port, _compat_ibv_port_attr* out) {
    return query_port_sized(context, port, reinterpret_cast<ibv_port_attr*>(out),
                            offsetof(ibv_port_attr, port_cap_flags2));
}

int query_rt_values(ibv_context*, ibv_values_ex* values) {
    if ((values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK) != 0) return EINVAL;
    // As on adapters, the whole count is in tv_nsec.
    values->raw_clock = {0, static_cast<long>(get_device_clock_ns())};
    return 0;
}

// Object creation and destruction.

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* init_attr) {
    return call_returning_value("ibv_create_cq", [&] {
        return &get_context(context).create<CompletionQueue>(*init_attr)->get_extended();
    });
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* init_attr) {
    return call_returning_value("ibv_create_qp", [&] {
        auto* queue_pair = get_context(context).create<QueuePair>(*init_attr);
        init_attr->cap = queue_pair->get_capacity();
        return queue_pair;
    });
}

ibv_srq* create_srq_ex(ibv_context* handle, ibv_srq_init_attr_ex* init_attr) {
    return call_returning_value("ibv_create_srq", [&] {
        check_supported("comp_mask", init_attr->comp_mask,
                        IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD);
        if ((init_attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0)
            check_supported("srq_type", init_attr->srq_type, IBV_SRQT_BASIC);
        if ((init_attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) == 0)
            os::throw_error(EINVAL, "comp_mask lacks IBV_SRQ_INIT_ATTR_PD");
        Context& context = get_context(handle);
        auto* queue = context.create<SharedReceiveQueue>(
            context.get_owned<ProtectionDomain>(init_attr->pd),
            ibv_srq_init_attr{init_attr->srq_context, init_attr->attr});
        init_attr->attr.max_sge = queue->get_sge_capacity();
        return queue;
    });
}

ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) {
    return create_in_pd<MemoryWindow>("ibv_alloc_mw", pd, type);
}

// This uses no device state, so a forked child may call it on its parent's context.
ibv_dm* alloc_dm(ibv_context* handle, ibv_alloc_dm_attr* init_attr) {
    return call_returning_value("ibv_alloc_dm", [&] {
        if (Context& context = *Context::from_ibv_context(handle); context.is_inherited())
            return new DeviceMemory(context, *init_attr);
        return get_context(handle).create<DeviceMemory>(*init_attr);
    });
}

int free_dm(ibv_dm* handle) {
    auto* memory = static_cast<DeviceMemory*>(handle);
    if (!memory->is_usable() || !Context::from_ibv_context(handle->context)->is_inherited())
        return destroy<DeviceMemory>("ibv_free_dm", handle);
    delete memory;
    return 0;
}

ibv_mr* reg_dm_mr(ibv_pd* pd, ibv_dm* dm, uint64_t offset, size_t length, unsigned access) {
    return call_returning_value("ibv_reg_dm_mr", [&] {
        Context& context = get_context(pd->context);
        auto& memory = context.get_owned<DeviceMemory>(dm);
        return context.create<MemoryRegion>(get_object<ProtectionDomain>(pd),
                                            memory.make_registration(offset, length, access),
                                            &memory.ref_count);
    });
}

ibv_td* alloc_td(ibv_context* context, ibv_td_init_attr* init_attr) {
    return call_returning_value(
        "ibv_alloc_td", [&] { return get_context(context).create<ThreadDomain>(*init_attr); });
}

ibv_pd* alloc_parent_domain(ibv_context* context, ibv_parent_domain_init_attr* init_attr) {
    return call_returning_value("ibv_alloc_parent_domain", [&] {
        return get_context(context).create<ParentDomain>(*init_attr);
    });
}

}  // namespace

void install_context_ops(verbs_context& ops) {
    ops.query_port = query_port_sized;
    ops.query_device_ex = query_device_ex;
    ops.query_rt_values = query_rt_values;
    ops.create_cq_ex = create_cq_ex;
    ops.create_qp_ex = create_qp_ex;
    ops.create_srq_ex = create_srq_ex;
    ops.alloc_dm = alloc_dm;
    ops.free_dm = free_dm;
    ops.reg_dm_mr = reg_dm_mr;
    ops.alloc_td = alloc_td;
    ops.dealloc_td = [](ibv_td* td) { return destroy<ThreadDomain>("ibv_dealloc_td", td); };
    ops.alloc_parent_domain = alloc_parent_domain;

    ibv_context_ops& basic = ops.context.ops;
    basic._compat_query_device = query_device_compat;
    basic._compat_query_port = query_port_compat;
    basic.alloc_mw = alloc_mw;
    basic.bind_mw = bind_mw;
    basic.dealloc_mw = [](ibv_mw* mw) { return destroy<MemoryWindow>("ibv_dealloc_mw", mw); };
    basic.poll_cq = poll_cq;
    basic.req_notify_cq = req_notify_cq;
    basic.post_send = post_send;
    basic.post_recv = post_recv;
    basic.post_srq_recv = post_srq_recv;
}

}  // namespace pinbell::verbs
