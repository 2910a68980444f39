#include "verbs/device_memory.hpp"

#include "link/arena.hpp"
#include "verbs/limits.hpp"

namespace pinbell::verbs {

DeviceMemory::DeviceMemory(Context& owner, const ibv_alloc_dm_attr& attr) : length_(attr.length) {
    if (attr.comp_mask != 0)
        os::throw_error(EINVAL, "comp_mask is {:#x}; expected 0", attr.comp_mask);
    check_limit("length", attr.length, max_device_memory_bytes);
    check_limit("log_align_req", attr.log_align_req, std::countr_zero(os::get_page_bytes()));
    bytes_ = link::allocate_shareable(length_);
    context = &owner.context;
    memcpy_to_dm = [](ibv_dm* dm, uint64_t offset, const void* source, size_t length_bytes) {
        std::byte* destination = resolve_range(dm, offset, length_bytes);
        if (destination) std::memcpy(destination, source, length_bytes);
        return destination ? 0 : EINVAL;
    };
    memcpy_from_dm = [](void* destination, ibv_dm* dm, uint64_t offset, size_t length_bytes) {
        const std::byte* source = resolve_range(dm, offset, length_bytes);
        if (source) std::memcpy(destination, source, length_bytes);
        return source ? 0 : EINVAL;
    };
}

DeviceMemory::~DeviceMemory() {
    os::catch_to_errno("freeing device memory", [&] { link::free_shareable(bytes_); });
}

std::byte* DeviceMemory::resolve_range(ibv_dm* dm, uint64_t offset, size_t length_bytes) {
    const auto& memory = *static_cast<DeviceMemory*>(dm);
    if (!memory.is_usable()) return nullptr;
    // Adapters copy whole 32-bit words.
    if (memory.contains_range(offset, length_bytes) && (offset | length_bytes) % 4 == 0)
        return memory.bytes_ + offset;
    os::log_warning(
        "cannot copy {} bytes at offset {} of {} bytes of device memory; expected a range in "
        "bounds, with "
        "offset and length multiples of 4",
        length_bytes, offset, memory.length_);
    return nullptr;
}

link::Registration DeviceMemory::make_registration(uint64_t offset, size_t length_bytes,
                                                   uint32_t access) const {
    if ((access & IBV_ACCESS_ZERO_BASED) == 0)
        os::throw_error(EINVAL, "access is {:#x}; device memory requires IBV_ACCESS_ZERO_BASED",
                        access);
    if (!contains_range(offset, length_bytes))
        os::throw_error(EINVAL, "{} bytes at offset {} lie outside the {} bytes of device memory",
                        length_bytes, offset, length_);
    return {reinterpret_cast<uintptr_t>(bytes_ + offset), length_bytes, 0, access};
}

}  // namespace pinbell::verbs
