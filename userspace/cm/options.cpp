#include "cm/options.hpp"

#include <cstring>

#include "cm/addressing.hpp"
#include "cm/id.hpp"

namespace pinbell::cm {
namespace {

template <class Value>
Value read_value(const void* pointer, size_t size) {
    Value value{};
    if (!pointer || size != sizeof value)
        os::throw_error(EINVAL, "optval is {} and optlen is {}; expected a value of {} bytes",
                        pointer, size, sizeof value);
    std::memcpy(&value, pointer, sizeof value);
    return value;
}

void set_id_option(Id& id, int name, const void* value, size_t size) {
    switch (name) {
        case RDMA_OPTION_ID_TOS:
            id.options.type_of_service = read_value<uint8_t>(value, size);
            break;
        case RDMA_OPTION_ID_REUSEADDR:
            if (id.state == IdState::listening)
                os::throw_error(EINVAL, "a listener cannot share its port");
            id.options.reuse_address = read_value<int>(value, size);
            break;
        case RDMA_OPTION_ID_AFONLY:
            id.check_state({IdState::idle, IdState::bound}, "is neither listening nor resolved");
            id.options.one_family_only = read_value<int>(value, size);
            break;
        case RDMA_OPTION_ID_ACK_TIMEOUT:
            if (id.is_datagram())
                os::throw_error(EINVAL, "RDMA_OPTION_ID_ACK_TIMEOUT does not apply to a UD id");
            id.options.ack_timeout = read_value<uint8_t>(value, size);
            break;
        default:
            os::throw_error(ENOSYS, "RDMA_OPTION_ID has no option {}", name);
    }
}

}  // namespace

void Options::apply_to(RdmacmId& rdmacm_id) {
    const auto apply = [&](int name, auto& value) {
        if (!value) return;
        rdmacm_id.call(&pinbell_cm_calls::set_option, RDMA_OPTION_ID, name, &*value, sizeof *value);
    };
    apply(RDMA_OPTION_ID_TOS, type_of_service);
    apply(RDMA_OPTION_ID_REUSEADDR, reuse_address);
    apply(RDMA_OPTION_ID_AFONLY, one_family_only);
    apply(RDMA_OPTION_ID_ACK_TIMEOUT, ack_timeout);
}

void set_option(Id& id, int level, int name, void* value, size_t size) {
    if (id.rdmacm_id) id.rdmacm_id->call(&pinbell_cm_calls::set_option, level, name, value, size);
    if (id.is_on_hardware()) return;
    if (level == RDMA_OPTION_ID) return set_id_option(id, name, value, size);
    if (level != RDMA_OPTION_IB || name != RDMA_OPTION_IB_PATH)
        os::throw_error(ENOSYS, "level {} has no option {}", level, name);
    resolve_route(id, 0);  // ignores the path record: pinbell0 has one path
}

}  // namespace pinbell::cm
