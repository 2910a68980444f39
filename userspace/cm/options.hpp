// rdma_set_option(). Options are stored, because they may be set before the id has a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace pinbell::cm {

class Id;
class RdmacmId;

struct Options {
    std::optional<uint8_t> type_of_service;
    std::optional<int> reuse_address;
    std::optional<int> one_family_only;
    std::optional<uint8_t> ack_timeout;

    void apply_to(RdmacmId& rdmacm_id);
};

void set_option(Id& id, int level, int name, void* value, size_t size);

}  // namespace pinbell::cm
