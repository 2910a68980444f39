// Allocating and registering memory.
#include "api/device.hpp"
#include "verbs/extensions.hpp"

using namespace pinbell::api;
using pinbell::verbs::extensions;
namespace os = pinbell::os;

namespace {

void check_registration(size_t length_bytes, unsigned access) {
    constexpr unsigned remote_write_access = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    if (length_bytes == 0) os::throw_error(EINVAL, "length_bytes is 0; use 1 or more");
    if ((access & ~(remote_write_access | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ)) != 0) {
        os::throw_error(
            EINVAL, "access is {:#x}; use IBV_ACCESS_LOCAL_WRITE and IBV_ACCESS_REMOTE_*", access);
    }
    if ((access & remote_write_access) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0)
        os::throw_error(
            EINVAL, "access is {:#x}; remote writes and atomics need IBV_ACCESS_LOCAL_WRITE too",
            access);
}

}  // namespace

int pinbell_alloc(size_t length_bytes, void** memory) {
    return call_control_path(__func__, [&] {
        void*& out = dereference(memory, "memory");
        out = extensions.allocate_shareable(length_bytes);
    });
}

int pinbell_free(void* memory) {
    if (!memory) return 0;
    return call_control_path(__func__,
                             [&] { extensions.free_shareable(static_cast<std::byte*>(memory)); });
}

int pinbell_register(pinbell_device* device, void* memory, size_t length_bytes, unsigned access,
                     pinbell_region* region) {
    return call_control_path(__func__, [&] {
        Device& owner = Device::find(device);
        const auto address = reinterpret_cast<uintptr_t>(check_not_null(memory, "memory"));
        pinbell_region& out = dereference(region, "region");
        check_registration(length_bytes, access & ~PINBELL_ACCESS_SHARE_FILE);
        if (!owner.get_adapter().is_pinbell()) access &= ~PINBELL_ACCESS_SHARE_FILE;
        out = owner.add_region(owner.get_adapter().calls->reg_mr_iova2(
                                   owner.get_pd(), memory, length_bytes, address, access),
                               address);
    });
}

int pinbell_register_dmabuf(pinbell_device* device, int descriptor, uint64_t offset,
                            size_t length_bytes, unsigned access, pinbell_region* region) {
    return call_control_path(__func__, [&] {
        Device& owner = Device::find(device);
        pinbell_region& out = dereference(region, "region");
        check_registration(length_bytes, access);
        out = owner.add_region(
            owner.get_adapter().calls->reg_dmabuf_mr(owner.get_pd(), offset, length_bytes, offset,
                                                     descriptor, static_cast<int>(access)),
            offset);
    });
}

int pinbell_deregister(pinbell_device* device, uint32_t lkey) {
    return call_control_path(__func__, [&] { Device::find(device).remove_region(lkey); });
}
