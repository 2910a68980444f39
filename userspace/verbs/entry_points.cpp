#include "verbs/entry_points.hpp"

#include "os/socket_directory.hpp"
#include "verbs/memory_region.hpp"
#include "verbs/queries.hpp"
#include "verbs/queue_pair.hpp"
#include "verbs/return_conventions.hpp"

namespace pinbell::verbs {
namespace {

// Blocking calls. pthread_cancel unwinds through these, so they catch nothing.

int get_async_event(ibv_context* handle, ibv_async_event* event) {
    Context& context = *Context::from_ibv_context(handle);
    if (context.is_usable()) return context.get_async_events().pop(*event) ? 0 : -1;
    errno = EINVAL;
    return -1;
}

int get_cq_event(ibv_comp_channel* handle, ibv_cq** cq, void** cq_context) {
    auto& channel = *static_cast<CompletionChannel*>(handle);
    if (!channel.is_usable()) errno = EINVAL;
    ibv_cq* const queue = channel.is_usable() ? channel.pop_event() : nullptr;
    if (!queue) return -1;
    *cq = queue;
    *cq_context = queue->cq_context;
    return 0;
}

// Queries.

__be64 get_device_guid(ibv_device*) {
    return call_returning_value("ibv_get_device_guid", [] {
        return Address(os::SocketDirectory(os::get_socket_directory_path()).get_identity())
            .get_guid();
    });
}

int query_device(ibv_context* context, ibv_device_attr* out) {
    return context->ops._compat_query_device(context, out);
}

int query_port(ibv_context* context, uint8_t port, _compat_ibv_port_attr* out) {
    return context->ops._compat_query_port(context, port, out);
}

int query_gid(ibv_context* context, uint8_t port, int index, ibv_gid* gid) {
    return call_returning_minus_one("ibv_query_gid", [&] {
        *gid = make_gid_entry(get_port_address(context), port, index).gid;
    });
}

int query_gid_ex(ibv_context* context, uint32_t port, uint32_t index, ibv_gid_entry* out,
                 uint32_t flags, size_t size) {
    return call_returning_errno("ibv_query_gid_ex", [&] {
        if (flags != 0) os::throw_error(EINVAL, "flags is {:#x}; expected 0", flags);
        copy_to_caller(out, size, make_gid_entry(get_port_address(context), port, index));
    });
}

ssize_t query_gid_table(ibv_context* context, ibv_gid_entry* out, size_t capacity, uint32_t flags,
                        size_t size) {
    const int error =
        capacity == 0 ? EINVAL : query_gid_ex(context, port_number, 0, out, flags, size);
    return error != 0 ? -error : 1;
}

int query_gid_type(ibv_context* context, uint8_t port, unsigned index, int* type) {
    return call_returning_minus_one("ibv_query_gid_type", [&] {
        *type = make_gid_entry(get_port_address(context), port, index).gid_type;
    });
}

int query_pkey(ibv_context*, uint8_t port, int index, __be16* pkey) {
    return call_returning_minus_one("ibv_query_pkey", [&] {
        check_table_entry(port, index);
        *pkey = default_pkey;
    });
}

int get_pkey_index(ibv_context*, uint8_t port, __be16 pkey) {
    return call_returning_minus_one("ibv_get_pkey_index", [&] {
        check_table_entry(port, 0);
        if (pkey != default_pkey)
            os::throw_error(ENOENT, "pkey is {:#x}; the only P_Key is {:#x}", be16toh(pkey),
                            default_pkey);
    });
}

// Object creation and destruction.

ibv_context* open_device(ibv_device*) {
    return call_returning_value("ibv_open_device", [] {
        auto* context = new Context;
        install_context_ops(*context);
        return &context->context;
    });
}

int close_device(ibv_context* handle) {
    if (Context::from_ibv_context(handle)->is_inherited()) return 0;
    return call_returning_minus_one("ibv_close_device", [&] {
        Context& context = get_context(handle);
        context.destroy_all();
        delete &context;
    });
}

ibv_pd* alloc_pd(ibv_context* context) {
    return call_returning_value("ibv_alloc_pd",
                                [&] { return get_context(context).create<ProtectionDomain>(); });
}

int dealloc_pd(ibv_pd* pd) {
    const auto& domain = *static_cast<ProtectionDomain*>(pd);
    if (domain.is_usable() && domain.is_parent())
        return destroy<ParentDomain>("ibv_dealloc_pd", pd);
    return destroy<ProtectionDomain>("ibv_dealloc_pd", pd);
}

ibv_mr* reg_mr(ibv_pd* pd, void* address, size_t length, uint64_t iova, unsigned access) {
    return create_in_pd<MemoryRegion>(
        "ibv_reg_mr", pd,
        link::Registration{reinterpret_cast<uintptr_t>(address), length, iova, access});
}

ibv_mr* reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int descriptor,
                      int access) {
    // Clients such as NCCL and UCX probe for dma-buf support with fd -1, and expect EBADF.
    if (descriptor == -1) {
        errno = os::set_last_error(EBADF, "ibv_reg_dmabuf_mr", "descriptor -1 is not a dma-buf");
        return nullptr;
    }
    return call_returning_value("ibv_reg_dmabuf_mr", [&] {
        if ((iova ^ offset) % os::get_page_bytes() != 0)
            os::throw_error(EINVAL,
                            "iova is {:#x} and offset is {:#x}; expected the same page offset",
                            iova, offset);
        const auto protection = (access & IBV_ACCESS_LOCAL_WRITE) != 0 ? os::Protection::read_write
                                                                       : os::Protection::read;
        ibv_mr* const region =
            get_context(pd->context)
                .create<MemoryRegion>(
                    get_object<ProtectionDomain>(pd),
                    std::make_shared<os::DmaBuffer>(descriptor, offset, length, protection), length,
                    iova, access);
        region->addr = os::to_pointer(offset);  // as libibverbs does
        return region;
    });
}

int rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* address, size_t length, int access) {
    const int error = call_returning_errno("ibv_rereg_mr", [&] {
        get_object<MemoryRegion>(mr).reregister(flags, pd, address, length, access);
    });
    return error == 0 ? 0 : IBV_REREG_MR_ERR_INPUT;  // means that the old MR is still valid
}

ibv_comp_channel* create_comp_channel(ibv_context* context) {
    return call_returning_value("ibv_create_comp_channel",
                                [&] { return get_context(context).create<CompletionChannel>(); });
}

ibv_cq* create_cq(ibv_context* context, int depth, void* cq_context, ibv_comp_channel* channel,
                  int vector) {
    ibv_cq_init_attr_ex init_attr{static_cast<uint32_t>(depth), cq_context, channel,
                                  static_cast<uint32_t>(vector)};
    return ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &init_attr));
}

int resize_cq(ibv_cq* cq, int depth) {
    return call_returning_errno("ibv_resize_cq",
                                [&] { get_object<CompletionQueue>(cq).resize(depth); });
}

ibv_srq* create_srq(ibv_pd* pd, ibv_srq_init_attr* init_attr) {
    ibv_srq_init_attr_ex extended{
        init_attr->srq_context, init_attr->attr, IBV_SRQ_INIT_ATTR_PD, {}, pd};
    ibv_srq* queue = Context::from_ibv_context(pd->context)->create_srq_ex(pd->context, &extended);
    init_attr->attr = extended.attr;
    return queue;
}

int modify_srq(ibv_srq* srq, ibv_srq_attr* attr, int mask) {
    return call_returning_errno("ibv_modify_srq",
                                [&] { get_object<SharedReceiveQueue>(srq).modify(*attr, mask); });
}

int query_srq(ibv_srq* srq, ibv_srq_attr* attr) {
    return call_returning_errno("ibv_query_srq",
                                [&] { *attr = get_object<SharedReceiveQueue>(srq).query(); });
}

int init_ah_from_wc(ibv_context*, uint8_t port, ibv_wc* wc, ibv_grh* grh, ibv_ah_attr* ah_attr) {
    return call_returning_minus_one("ibv_init_ah_from_wc",
                                    [&] { *ah_attr = make_reply_ah_attr(port, *wc, grh); });
}

ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* init_attr) {
    ibv_qp_init_attr_ex extended{init_attr->qp_context, init_attr->send_cq,  init_attr->recv_cq,
                                 init_attr->srq,        init_attr->cap,      init_attr->qp_type,
                                 init_attr->sq_sig_all, IBV_QP_INIT_ATTR_PD, pd};
    ibv_qp* queue_pair =
        Context::from_ibv_context(pd->context)->create_qp_ex(pd->context, &extended);
    init_attr->cap = extended.cap;
    return queue_pair;
}

ibv_qp_ex* qp_to_qp_ex(ibv_qp* qp) {
    auto& queue_pair = *static_cast<QueuePair*>(qp);
    return queue_pair.get_builder() ? &queue_pair.get_extended() : nullptr;
}

int attach_mcast(ibv_qp* qp, const ibv_gid* group, uint16_t lid) {
    return call_returning_errno("ibv_attach_mcast",
                                [&] { get_object<QueuePair>(qp).attach_multicast(*group, lid); });
}

int detach_mcast(ibv_qp* qp, const ibv_gid* group, uint16_t) {
    return call_returning_errno("ibv_detach_mcast",
                                [&] { get_object<QueuePair>(qp).detach_multicast(*group); });
}

int modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask) {
    return call_returning_errno("ibv_modify_qp",
                                [&] { get_object<QueuePair>(qp).modify(*attr, mask); });
}

int query_qp(ibv_qp* qp, ibv_qp_attr* attr, int, ibv_qp_init_attr* init_attr) {
    return call_returning_errno("ibv_query_qp",
                                [&] { get_object<QueuePair>(qp).query(*attr, *init_attr); });
}

}  // namespace
}  // namespace pinbell::verbs

using namespace pinbell::verbs;

// constinit, because another library's constructor may call in before ours have run.
constinit const pinbell_verbs_table pinbell_private_verbs{
    .device = &Device::list_entry.device,
    .get_device_guid = get_device_guid,
    .open_device = open_device,
    .close_device = close_device,
    .is_command_descriptor = Context::is_command_descriptor,
    .get_async_event = get_async_event,
    .query_device = query_device,
    .query_port = query_port,
    .query_gid = query_gid,
    .query_gid_ex = query_gid_ex,
    .query_gid_table = query_gid_table,
    .query_gid_type = query_gid_type,
    .query_pkey = query_pkey,
    .get_pkey_index = get_pkey_index,
    .alloc_pd = alloc_pd,
    .dealloc_pd = dealloc_pd,
    .reg_mr_iova2 = reg_mr,
    .reg_dmabuf_mr = reg_dmabuf_mr,
    .rereg_mr = rereg_mr,
    .dereg_mr = [](ibv_mr* mr) { return destroy<MemoryRegion>("ibv_dereg_mr", mr); },
    .create_comp_channel = create_comp_channel,
    .destroy_comp_channel =
        [](ibv_comp_channel* channel) {
            return destroy<CompletionChannel>("ibv_destroy_comp_channel", channel);
        },
    .get_cq_event = get_cq_event,
    .ack_cq_events =
        [](ibv_cq* cq, unsigned count) {
            EventCounter::acknowledge(*cq, cq->comp_events_completed, count);
        },
    .create_cq = create_cq,
    .resize_cq = resize_cq,
    .destroy_cq = [](ibv_cq* cq) { return destroy<CompletionQueue>("ibv_destroy_cq", cq); },
    .create_srq = create_srq,
    .modify_srq = modify_srq,
    .query_srq = query_srq,
    .destroy_srq = [](ibv_srq* srq) { return destroy<SharedReceiveQueue>("ibv_destroy_srq", srq); },
    .create_ah = [](ibv_pd* pd, ibv_ah_attr* ah_attr) -> ibv_ah* {
        return create_in_pd<AddressHandle>("ibv_create_ah", pd, *ah_attr);
    },
    .init_ah_from_wc = init_ah_from_wc,
    .destroy_ah = [](ibv_ah* ah) { return destroy<AddressHandle>("ibv_destroy_ah", ah); },
    .create_qp = create_qp,
    .modify_qp = modify_qp,
    .query_qp = query_qp,
    .qp_to_qp_ex = qp_to_qp_ex,
    .attach_mcast = attach_mcast,
    .detach_mcast = detach_mcast,
    .destroy_qp = [](ibv_qp* qp) { return destroy<QueuePair>("ibv_destroy_qp", qp); },
};
