#include "cm/devices.hpp"

#include <algorithm>

#include "cm/process.hpp"
#include "cm/rdmacm_id.hpp"

namespace pinbell::cm {

// The element before the returned array holds librdmacm's own list, for free_devices().
ibv_context** list_devices(int* count) {
    ibv_context* pinbell_context = Process::get_current().get_adapter().context;
    int rdmacm_count = 0;
    ibv_context** rdmacm_list = rdmacm_calls ? rdmacm_calls->get_devices(&rdmacm_count) : nullptr;
    auto* slots = new ibv_context* [rdmacm_count + 3] {
        reinterpret_cast<ibv_context*>(rdmacm_list), pinbell_context
    };
    // librdmacm lists pinbell0 too, with a context that no id uses.
    auto* end = std::copy_if(
        rdmacm_list, rdmacm_list + rdmacm_count, slots + 2,
        [&](ibv_context* context) { return context->device != pinbell_context->device; });
    if (count) *count = static_cast<int>(end - (slots + 1));
    return slots + 1;
}

void free_devices(ibv_context** list) {
    if (!list) return;
    if (list[-1]) rdmacm_calls->free_devices(reinterpret_cast<ibv_context**>(list[-1]));
    delete[] (list - 1);
}

}  // namespace pinbell::cm
