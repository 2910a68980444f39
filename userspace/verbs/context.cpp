#include "verbs/context.hpp"

#include <filesystem>
#include <format>

#include "verbs/device_memory.hpp"
#include "verbs/memory_region.hpp"
#include "verbs/queue_pair.hpp"

namespace pinbell::verbs {

Context::Context() : command_(os::create_memory_file("pinbell-context", 0)) {
    sz = sizeof(verbs_context);
    context.device = &Device::list_entry.device;
    context.cmd_fd = command_.get();
    context.async_fd = async_events_.get_descriptor();
    context.num_comp_vectors = 1;
    context.abi_compat = __VERBS_ABI_IS_EXTENDED;
    if (Injector* injector = device_->get_injector()) injector->add_context(*this);
}

Context::~Context() {
    if (Injector* injector = device_->get_injector()) injector->remove_context(*this);
}

bool Context::is_command_descriptor(int descriptor) {
    std::error_code not_open;
    return std::filesystem::read_symlink(std::format("/proc/thread-self/fd/{}", descriptor),
                                         not_open)
        .native()
        .starts_with("/memfd:pinbell-context ");
}

void Context::raise_event(ibv_event_type event) {
    const int port = event == IBV_EVENT_DEVICE_FATAL ? 0 : port_number;
    async_events_.push({.element = {.port_num = port}, .event_type = event}, event_counter_);
}

void Context::destroy_all() {
    const auto destroy_each = [](auto& set) {
        for (auto index = set.begin(); index != set.end(); index = set.erase(index)) {
            tear_down(**index);
            delete *index;
        }
    };
    const std::lock_guard guard(setup_lock_);
    std::apply([&](auto&... sets) { (destroy_each(sets), ...); }, objects_);
}

}  // namespace pinbell::verbs
