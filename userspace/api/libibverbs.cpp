#include "api/libibverbs.hpp"

#include <format>
#include <memory>
#include <span>

#include "os/error.hpp"
#include "os/shared_library.hpp"

namespace pinbell::api {
namespace {

const os::SharedLibrary& get_libibverbs() {
    static const os::SharedLibrary loaded("libibverbs.so.1", "devices other than pinbell0");
    return loaded;
}

}  // namespace

ibv_context* open_libibverbs_device(const std::string& name) {
    int count = 0;
    const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(
        get_libibverbs().find_function<decltype(ibv_get_device_list)>("ibv_get_device_list")(
            &count),
        get_libibverbs().find_function<decltype(ibv_free_device_list)>("ibv_free_device_list"));
    std::string device_names = pinbell_private_verbs.device->name;
    for (ibv_device* device : std::span(list.get(), list ? count : 0)) {
        if (name == device->name) return get_libibverbs_calls().open_device(device);
        if (device != pinbell_private_verbs.device)
            device_names += std::format(", {}", device->name);
    }
    os::throw_error(ENOENT, "there is no device {}; use one of: {}", os::quote(name), device_names);
}

const pinbell_verbs_table& get_libibverbs_calls() {
    static const pinbell_verbs_table calls = [] {
        pinbell_verbs_table found{};
        get_libibverbs().load_function(found.query_gid_ex, "_ibv_query_gid_ex");
#define LOAD(name) get_libibverbs().load_function(found.name, "ibv_" #name)
        LOAD(open_device), LOAD(close_device), LOAD(query_device), LOAD(query_port);
        LOAD(alloc_pd), LOAD(dealloc_pd), LOAD(reg_mr_iova2), LOAD(reg_dmabuf_mr), LOAD(dereg_mr);
        LOAD(create_comp_channel), LOAD(destroy_comp_channel), LOAD(get_cq_event);
        LOAD(create_cq), LOAD(destroy_cq), LOAD(ack_cq_events);
        LOAD(create_qp), LOAD(modify_qp), LOAD(query_qp), LOAD(destroy_qp);
#undef LOAD
        return found;
    }();
    return calls;
}

}  // namespace pinbell::api
