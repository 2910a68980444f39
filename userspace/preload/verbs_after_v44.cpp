// The calls that rdma-core added after version 44. Both the build-time headers and the run-time
// libibverbs may lack them.
#include <pinbell/pinbell.h>

#include <new>

#include "preload/dispatch.hpp"

struct ibv_buf;
struct ibv_comp_cntr;
struct ibv_comp_cntr_caps;
struct ibv_comp_cntr_init_attr;
struct ibv_dmah;
struct ibv_dmah_init_attr;
struct ibv_mr_init_attr;
struct ibv_qp_attach_comp_cntr_attr;

namespace {

/// The object behind an ibv_buf: memory that peers can map.
struct Buffer {
    ibv_pd* pd;
    size_t length;
    void* memory = nullptr;

    // An ibv_buf is opaque, so the pointer's lowest bit distinguishes pinbell's from libibverbs'.
    ibv_buf* to_handle() {
        return reinterpret_cast<ibv_buf*>(reinterpret_cast<uintptr_t>(this) | 1);
    }

    /// Returns null for another device's buffer.
    static Buffer* from_handle(ibv_buf* handle) {
        const auto bits = reinterpret_cast<uintptr_t>(handle);
        return bits & 1 ? reinterpret_cast<Buffer*>(bits - 1) : nullptr;
    }

    bool contains(const void* address, size_t size) const {
        const size_t offset =
            reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(memory);
        return offset <= length && size <= length - offset;
    }
};

constexpr uint64_t has_iova = 1 << 0;
constexpr uint64_t has_address = 1 << 1;
constexpr uint64_t has_descriptor = 1 << 2;
constexpr uint64_t has_descriptor_offset = 1 << 3;
constexpr uint64_t has_buffer = 1 << 5;

/// The layout of ibv_mr_init_attr. An older caller's struct is shorter, so only the fields in
/// `comp_mask` are read.
struct [[gnu::may_alias]] MrInitAttr {
    size_t length;
    int access;
    uint64_t comp_mask;
    uint64_t iova;
    void* address;
    int descriptor;
    uint64_t descriptor_offset;
    ibv_dmah* dma_handle;
    ibv_buf* buffer;
};

ibv_mr* register_memory(ibv_pd* pd, const MrInitAttr& request) {
    constexpr uint64_t dmabuf_mask = has_iova | has_descriptor | has_descriptor_offset;
    if (request.comp_mask == dmabuf_mask && is_pinbell_object(pd)) {
        return ibv_reg_dmabuf_mr(pd, request.descriptor_offset, request.length, request.iova,
                                 request.descriptor, request.access);
    }
    if (request.comp_mask & (has_descriptor | has_descriptor_offset))
        return fail_with_errno(EINVAL, nullptr);
    if (request.comp_mask & ~(has_iova | has_address | has_buffer))
        return fail_with_errno(EOPNOTSUPP, nullptr);
    if (!(request.comp_mask & has_address)) return fail_with_errno(EINVAL, nullptr);
    if (request.comp_mask & has_buffer) {
        const Buffer* buffer = Buffer::from_handle(request.buffer);
        if (!buffer || buffer->pd != pd || !buffer->contains(request.address, request.length))
            return fail_with_errno(EINVAL, nullptr);
    }
    const uint64_t iova =
        request.comp_mask & has_iova ? request.iova : reinterpret_cast<uintptr_t>(request.address);
    return ibv_reg_mr_iova2(pd, request.address, request.length, iova, request.access);
}

}  // namespace

EXPORT ibv_mr* ibv_reg_mr_ex(ibv_pd* pd, ibv_mr_init_attr* attributes) {
    const auto& request = *reinterpret_cast<const MrInitAttr*>(attributes);
    const bool is_pinbell_buffer =
        request.comp_mask & has_buffer && Buffer::from_handle(request.buffer);
    if (is_pinbell_object(pd) || is_pinbell_buffer) return register_memory(pd, request);
    return REAL_OR(nullptr, ibv_reg_mr_ex, pd, attributes);
}

EXPORT ibv_mr* ibv_reg_buf_mr(ibv_pd* pd, ibv_buf* buffer, void* address, size_t length,
                              int access) {
    MrInitAttr request{.length = length,
                       .access = access,
                       .comp_mask = has_address | has_buffer,
                       .address = address,
                       .buffer = buffer};
    return ibv_reg_mr_ex(pd, reinterpret_cast<ibv_mr_init_attr*>(&request));
}

EXPORT void* ibv_alloc_buf(ibv_pd* pd, size_t length, ibv_buf** handle) {
    if (!is_pinbell_object(pd)) return REAL_OR(nullptr, ibv_alloc_buf, pd, length, handle);
    auto* buffer = new (std::nothrow) Buffer{pd, length};
    if (const int error = buffer ? pinbell_alloc(length, &buffer->memory) : -ENOMEM) {
        delete buffer;
        return fail_with_errno(-error, nullptr);
    }
    *handle = buffer->to_handle();
    return buffer->memory;
}

EXPORT void ibv_free_buf(ibv_buf* handle) {
    if (const Buffer* buffer = Buffer::from_handle(handle)) {
        pinbell_free(buffer->memory);
        delete buffer;
    } else if (REAL(ibv_free_buf)) {
        REAL(ibv_free_buf)(handle);
    }
}

EXPORT int ibv_export_buf_dmabuf_fd(ibv_buf* handle) {
    if (Buffer::from_handle(handle)) return fail_with_errno(ENODATA, -1);
    return REAL_OR(-1, ibv_export_buf_dmabuf_fd, handle);
}

EXPORT int ibv_dm_export_dmabuf_fd(ibv_dm* dm) {
    return ONLY_REAL(-1, ibv_dm_export_dmabuf_fd, dm);
}

EXPORT ibv_dmah* ibv_alloc_dmah(ibv_context* context, ibv_dmah_init_attr* attributes) {
    return ONLY_REAL(nullptr, ibv_alloc_dmah, context, attributes);
}

EXPORT int ibv_query_port_speed(ibv_context* context, uint32_t port, uint64_t* speed) {
    return ONLY_REAL(EOPNOTSUPP, ibv_query_port_speed, context, port, speed);
}

EXPORT int _ibv_query_comp_cntr_caps(ibv_context* context, ibv_comp_cntr_caps* out, size_t size) {
    return ONLY_REAL(EOPNOTSUPP, _ibv_query_comp_cntr_caps, context, out, size);
}

EXPORT ibv_comp_cntr* ibv_create_comp_cntr(ibv_context* context,
                                           ibv_comp_cntr_init_attr* attributes) {
    return ONLY_REAL(nullptr, ibv_create_comp_cntr, context, attributes);
}

EXPORT int ibv_qp_attach_comp_cntr(ibv_qp* qp, ibv_comp_cntr* counter,
                                   ibv_qp_attach_comp_cntr_attr* attributes) {
    return ONLY_REAL(EOPNOTSUPP, ibv_qp_attach_comp_cntr, qp, counter, attributes);
}
