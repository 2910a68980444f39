#include "os/driver.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <uapi/pinbell.h>

#include <cerrno>
#include <cstdint>
#include <string_view>
#include <utility>

#include "os/mapping.hpp"

namespace pinbell::os {
namespace {

bool has_required_features(const Descriptor& descriptor) {
    constexpr uint64_t required_features = PINBELL_FEATURE_REGIONS | PINBELL_FEATURE_DOORBELLS;
    pinbell_info info{};
    return ioctl(descriptor.get(), PINBELL_GET_INFO, &info) == 0 &&
           (info.features & required_features) == required_features;
}

DriverObject create_object(const Descriptor& domain, unsigned long request,
                           std::string_view operation) {
    pinbell_create arguments{};
    Descriptor object =
        Descriptor::create(operation, [&] { return ioctl(domain.get(), request, &arguments); });
    return {std::move(object), arguments.id};
}

}  // namespace

const uint64_t driver_space_bytes = PINBELL_SPACE_BYTES;

DriverDomain::DriverDomain()
    : domain_(
          Descriptor::try_create([] { return open(PINBELL_DEVICE_PATH, O_RDWR | O_CLOEXEC); })) {
    if (!domain_ && (errno == ENOENT || errno == ENODEV || errno == ENXIO)) {
        throw_error(ENODEV,
                    "the module is not loaded (sudo modprobe pinbell; see `pinbell doctor`)");
    }
    if (!domain_) throw_errno("open " PINBELL_DEVICE_PATH);
    if (!has_required_features(domain_))
        throw_error(ENODEV, "the loaded module is too old for this library");
}

void DriverDomain::pin_region(uint64_t address, uint64_t length_bytes, uint64_t offset,
                              bool writable) const {
    const pinbell_pin arguments{.address = address,
                                .length = length_bytes,
                                .offset = offset,
                                .flags = writable ? PINBELL_PIN_WRITABLE : 0};
    if (ioctl(domain_.get(), PINBELL_REGION_PIN, &arguments) == 0) return;
    if (errno == EFAULT)
        throw_error(EFAULT,
                    "the kernel does not pin this kind of memory, such as a mapping of a disk "
                    "file, or any private memory under page_table_check");
    if (rlimit limit{}; errno == ENOMEM && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
                        limit.rlim_cur != RLIM_INFINITY) {
        throw_error(ErrorCause::memlock_limit, ENOMEM,
                    "pinning it would exceed the memlock limit of {} KiB (raise `ulimit -l`; see "
                    "`pinbell doctor`)",
                    limit.rlim_cur / 1024);
    }
    throw_errno("pin the memory");
}

void DriverDomain::unpin_region(uint64_t offset) const {
    const pinbell_unpin arguments{.offset = offset};
    check_syscall(ioctl(domain_.get(), PINBELL_REGION_UNPIN, &arguments), "unpin a region");
}

DriverObject DriverDomain::create_grant() const {
    return create_object(domain_, PINBELL_GRANT_CREATE, "create a grant");
}

void DriverDomain::revoke_grant(uint32_t id) const {
    // This fails only for a grant that its holder has already closed.
    const pinbell_id arguments{.id = id};
    ioctl(domain_.get(), PINBELL_GRANT_REVOKE, &arguments);
}

DriverObject DriverDomain::create_doorbell() const {
    return create_object(domain_, PINBELL_DOORBELL_CREATE, "create a doorbell");
}

uint64_t get_doorbell_offset(uint32_t id) {
    return PINBELL_SPACE_BYTES + id * get_page_bytes();
}

bool is_grant(const Descriptor& descriptor) {
    return has_required_features(descriptor);
}

void ring_through_grant(const Descriptor& grant, uint32_t doorbell_id) {
    const pinbell_id arguments{.id = doorbell_id};
    ioctl(grant.get_unchecked(), PINBELL_DOORBELL_RING, &arguments);
}

int copy_through_grant(const Descriptor& grant, CopyDirection direction, uint64_t offset,
                       std::span<const iovec> segments) {
    static_assert(sizeof(iovec) == sizeof(pinbell_segment), "pinbell needs a 64-bit machine");
    const pinbell_copy arguments{
        .offset = offset,
        .segments = reinterpret_cast<uintptr_t>(segments.data()),
        .count = static_cast<uint32_t>(segments.size()),
        .flags = direction == CopyDirection::to_peer ? PINBELL_COPY_TO_REGION : 0};
    return ioctl(grant.get_unchecked(), PINBELL_GRANT_COPY, &arguments) < 0 ? errno : 0;
}

}  // namespace pinbell::os
