// Mapping a peer's memory region, and copying through the mapping.
#include <cstring>
#include <memory>
#include <tuple>

#include "api/queue_pair.hpp"
#include "verbs/extensions.hpp"

using pinbell::verbs::extensions;

namespace pinbell::api {
namespace {

verbs::PeerRange to_peer_range(const pinbell_region* region) {
    if (dereference(region, "region").length_bytes == 0)
        os::throw_error(EINVAL, "region->length_bytes is 0; use 1 or more");
    return {region->rkey, region->address, region->length_bytes};
}

class Mapping : public Handle<Mapping, pinbell_mapping> {
public:
    static constexpr const char* type_name = "mapping";
    static constexpr const char* parameter_name = "mapping";

    Mapping(const QueuePair& qp, verbs::PeerRange range)
        : mapping_(extensions.create_peer_mapping(qp.get_pinbell_qp(), range),
                   extensions.destroy_peer_mapping),
          view_(extensions.get_mapping_view(*mapping_)) {}

    pinbell_mapping_info get_info() const {
        return {.memory = view_.bytes.data(),
                .length_bytes = view_.bytes.size(),
                .is_writable = view_.is_writable,
                .is_revoked = extensions.is_mapping_revoked(*mapping_)};
    }

    void copy_to(size_t offset, const std::byte* source, size_t length_bytes) const {
        if (!view_.is_writable)
            os::throw_error(EACCES, "mapping is read-only: its rkey does not allow remote writes");
        extensions.copy_in_order(get_checked_address(offset, length_bytes), source, length_bytes);
        check_not_revoked();
    }

    void copy_from(size_t offset, void* destination, size_t length_bytes) const {
        std::memmove(destination, get_checked_address(offset, length_bytes), length_bytes);
        check_not_revoked();
    }

private:
    std::byte* get_checked_address(size_t offset, size_t length_bytes) const {
        const size_t mapped_bytes = view_.bytes.size();
        if (offset > mapped_bytes || length_bytes > mapped_bytes - offset) {
            os::throw_error(EINVAL, "offset {} and length_bytes {} exceed the mapping's {} bytes",
                            offset, length_bytes, mapped_bytes);
        }
        return view_.bytes.data() + offset;
    }

    /// Must follow the copy: revocation can happen while it runs.
    void check_not_revoked() const {
        if (extensions.is_mapping_revoked(*mapping_)) {
            os::throw_error(
                ESTALE, "the peer has deregistered the region, closed the connection or exited");
        }
    }

    const std::unique_ptr<verbs::PeerMapping, void (*)(verbs::PeerMapping*)> mapping_;
    const verbs::PeerMappingView view_;
};

}  // namespace
}  // namespace pinbell::api

using namespace pinbell::api;

int pinbell_map(pinbell_device* device, uint32_t qp_number, const pinbell_region* region,
                pinbell_mapping** mapping) {
    return call_control_path(__func__, [&] {
        const QueuePair& qp = Device::find(device).find_qp(qp_number);
        const auto range = to_peer_range(region);
        pinbell_mapping*& out = dereference(mapping, "mapping");
        out = new Mapping(qp, range);
    });
}

int pinbell_unmap(pinbell_mapping* mapping) {
    return call_control_path(__func__, [&] { delete &Mapping::find(mapping); });
}

int pinbell_query_mapping(pinbell_mapping* mapping, pinbell_mapping_info* info) {
    return call_control_path(
        __func__, [&] { copy_to_caller(info, "info", Mapping::find(mapping).get_info()); });
}

int pinbell_copy_to(pinbell_mapping* mapping, size_t offset, const void* source,
                    size_t length_bytes) {
    return call_data_path(__func__, [&] {
        Mapping::find(mapping).copy_to(
            offset, static_cast<const std::byte*>(check_not_null(source, "source")), length_bytes);
        return 0;
    });
}

int pinbell_copy_from(pinbell_mapping* mapping, size_t offset, void* destination,
                      size_t length_bytes) {
    return call_data_path(__func__, [&] {
        Mapping::find(mapping).copy_from(offset, check_not_null(destination, "destination"),
                                         length_bytes);
        return 0;
    });
}

int pinbell_open_peer_file(pinbell_device* device, uint32_t qp_number, const pinbell_region* region,
                           int* descriptor, uint64_t* offset) {
    return call_control_path(__func__, [&] {
        const QueuePair& qp = Device::find(device).find_qp(qp_number);
        auto out = std::tie(dereference(descriptor, "descriptor"), dereference(offset, "offset"));
        out = extensions.open_peer_file(qp.get_pinbell_qp(), to_peer_range(region));
    });
}
