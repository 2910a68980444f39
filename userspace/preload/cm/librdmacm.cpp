#include "preload/cm/librdmacm.hpp"

#include <algorithm>

#include "preload/dispatch.hpp"

namespace {

void* find_in_librdmacm(const char* name) {
    static void* const library = dlopen("librdmacm.so.1", RTLD_NOW | RTLD_LOCAL);
    return library ? dlsym(library, name) : nullptr;
}

const void* get_library_base(const void* code) {
    Dl_info info{};
    return code && dladdr(code, &info) != 0 ? info.dli_fbase : nullptr;
}

bool has_hardware_device() {
    int count = 0;
    ibv_device** list = ibv_get_device_list(&count);
    if (!list) return false;
    const bool found =
        !std::all_of(list, list + count, [](auto* device) { return is_pinbell_object(device); });
    ibv_free_device_list(list);
    return found;
}

pinbell_cm_calls load_rdmacm_calls() {
#define FIND(name) reinterpret_cast<decltype(&rdma_##name)>(find_in_librdmacm("rdma_" #name)),
    return {PINBELL_CM_CALLS(FIND)};
#undef FIND
}

/// The kernel may have devices and lack rdma_ucm, or a container may lack its device node.
bool can_create_channel(const pinbell_cm_calls& calls) {
    rdma_event_channel* channel = calls.create_event_channel();
    if (channel) calls.destroy_event_channel(channel);
    return channel != nullptr;
}

}  // namespace

const pinbell_cm_calls* get_rdmacm_calls() {
    static const pinbell_cm_calls calls =
        has_hardware_device() ? load_rdmacm_calls() : pinbell_cm_calls{};
    return calls.create_id ? &calls : nullptr;
}

const pinbell_cm_calls* get_usable_rdmacm_calls() {
    return get_rdmacm_calls() && can_create_channel(*get_rdmacm_calls()) ? get_rdmacm_calls()
                                                                         : nullptr;
}

bool is_in_librdmacm(const void* code) {
    static const void* const base = get_library_base(find_in_librdmacm("rdma_event_str"));
    return base && get_library_base(code) == base;
}
