#include "link/access.hpp"

#include <format>
#include <string>

#include "os/error.hpp"

namespace pinbell::link {
namespace {

const char* get_access_flag_name(uint32_t flag) {
    switch (flag) {
        case IBV_ACCESS_REMOTE_WRITE:
            return "IBV_ACCESS_REMOTE_WRITE";
        case IBV_ACCESS_REMOTE_READ:
            return "IBV_ACCESS_REMOTE_READ";
        case IBV_ACCESS_REMOTE_ATOMIC:
            return "IBV_ACCESS_REMOTE_ATOMIC";
        default:
            return "IBV_ACCESS_LOCAL_WRITE";
    }
}

}  // namespace

std::string format_access_error(const char* key_name, const SegmentLayout& segment,
                                const AccessRequest& access, AccessError error) {
    const Region& region = segment.get_key_entry(access.key).region;
    const std::string key = std::format("{} {:#x}", key_name, access.key);
    switch (error) {
        case AccessError::invalid_key:
            return key + " names no registered region; was it deregistered or invalidated?";
        case AccessError::wrong_domain:
            return key + " belongs to another protection domain than the QP that uses it";
        case AccessError::wrong_endpoint:
            return key + " is a window that was bound through another QP";
        case AccessError::permission_denied:
            if ((access.required_flags & ~region.access & access_lkey_valid) != 0)
                return key + " belongs to a memory window, and is valid only as an rkey";
            return key + " was registered without " + get_access_flag_name(access.required_flags);
        default:
            return std::format("{} bytes at {:#x} lie outside {}, which covers {} bytes at {:#x}",
                               access.length, access.iova, key, region.length, region.iova);
    }
}

void log_access_error(uint32_t qp_number, const char* key_name, const SegmentLayout& segment,
                      const AccessRequest& access, AccessError error) {
    os::catch_to_errno("posting a work request", [&] {
        os::log_warning("QP {:#x}: {}", qp_number,
                        format_access_error(key_name, segment, access, error));
    });
}

}  // namespace pinbell::link
