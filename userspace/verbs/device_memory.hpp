// Device memory (ibv_dm), implemented as memory that peers can map.
#pragma once

#include "link/domain.hpp"
#include "verbs/context.hpp"

namespace pinbell::verbs {

class DeviceMemory : public Handle<DeviceMemory, ibv_dm> {
public:
    static constexpr const char* type_name = "device memory";

    DeviceMemory(Context& owner, const ibv_alloc_dm_attr& attr);
    ~DeviceMemory();
    void check_unused() const { ref_count.check_unreferenced("regions"); }

    link::Registration make_registration(uint64_t offset, size_t length_bytes,
                                         uint32_t access) const;

    RefCount ref_count;

private:
    bool contains_range(uint64_t offset, size_t length_bytes) const {
        return offset <= length_ && length_bytes <= length_ - offset;
    }
    /// Null, with a warning, unless the range is in bounds and 4-byte aligned.
    static std::byte* resolve_range(ibv_dm* dm, uint64_t offset, size_t length_bytes);

    const size_t length_;
    std::byte* bytes_;
};

}  // namespace pinbell::verbs
