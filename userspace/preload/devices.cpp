// The device list, and the calls on devices and contexts.
#include <algorithm>
#include <cstdlib>

#include "preload/dispatch.hpp"

// Reallocates libibverbs' list to add pinbell0. It must stay one heap block: qperf calls free() on
// it.
EXPORT ibv_device** ibv_get_device_list(int* count) {
    int real_count = 0;
    const auto list_real = REAL(ibv_get_device_list);
    ibv_device** real = list_real ? list_real(&real_count) : nullptr;
    if (!real) real_count = 0;  // no libibverbs, or a kernel with no RDMA stack
    auto** list = static_cast<ibv_device**>(std::realloc(real, (real_count + 2) * sizeof(void*)));
    if (!list) {
        if (real) REAL(ibv_free_device_list)(real);
        errno = ENOMEM;
        return nullptr;
    }
    list[real_count] = pinbell_private_verbs.device;
    list[real_count + 1] = nullptr;
    std::rotate(list, list + real_count, list + real_count + 1);
    if (count) *count = real_count + 1;
    return list;
}

EXPORT void ibv_free_device_list(ibv_device** list) {
    if (!list) return;
    ibv_device** end = list;
    while (*end) ++end;
    *std::remove(list, end, pinbell_private_verbs.device) = nullptr;
    const auto free_real = REAL(ibv_free_device_list);
    free_real ? free_real(list) : std::free(list);
}

EXPORT __be64 ibv_get_device_guid(ibv_device* device) {
    return DISPATCH(device, get_device_guid)(device);
}

EXPORT int ibv_get_device_index(ibv_device* device) {
    return is_pinbell_object(device)
               ? -1
               : REAL(ibv_get_device_index)(device);  // pinbell0 has no kernel index
}

EXPORT ibv_context* ibv_open_device(ibv_device* device) {
    return DISPATCH(device, open_device)(device);
}

EXPORT int ibv_close_device(ibv_context* context) {
    return DISPATCH(context, close_device)(context);
}

EXPORT int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
    return DISPATCH(context, get_async_event)(context, event);
}

EXPORT int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
    return DISPATCH(context, query_device)(context, attributes);
}

EXPORT int ibv_query_port(ibv_context* context, uint8_t port, _compat_ibv_port_attr* attributes) {
    return DISPATCH(context, query_port)(context, port, attributes);
}

EXPORT int ibv_query_gid(ibv_context* context, uint8_t port, int index, ibv_gid* gid) {
    return DISPATCH(context, query_gid)(context, port, index, gid);
}

EXPORT int _ibv_query_gid_ex(ibv_context* context, uint32_t port, uint32_t index,
                             ibv_gid_entry* entry, uint32_t flags, size_t size) {
    const auto call =
        is_pinbell_object(context) ? pinbell_private_verbs.query_gid_ex : REAL(_ibv_query_gid_ex);
    return call(context, port, index, entry, flags, size);
}

EXPORT ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t capacity,
                                    uint32_t flags, size_t size) {
    const auto call = is_pinbell_object(context) ? pinbell_private_verbs.query_gid_table
                                                 : REAL(_ibv_query_gid_table);
    return call(context, entries, capacity, flags, size);
}

// Private to rdma-core, but ibv_devinfo and pyverbs import it.
EXPORT int ibv_query_gid_type(ibv_context* context, uint8_t port, unsigned index, int* type) {
    return DISPATCH(context, query_gid_type)(context, port, index, type);
}

EXPORT int ibv_query_pkey(ibv_context* context, uint8_t port, int index, __be16* pkey) {
    return DISPATCH(context, query_pkey)(context, port, index, pkey);
}

EXPORT int ibv_get_pkey_index(ibv_context* context, uint8_t port, __be16 pkey) {
    return DISPATCH(context, get_pkey_index)(context, port, pkey);
}
