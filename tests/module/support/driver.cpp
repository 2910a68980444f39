#include "module/support/driver.h"

#include <fcntl.h>

namespace {

template <class Object>
Object create_owned_object(const Domain& domain, unsigned long command) {
    std::uint32_t id = 0;
    Descriptor file(domain.create_object(command, &id));
    return {std::move(file), id};
}

}  // namespace

Mapping Grant::map(std::uint64_t offset, std::size_t size_bytes, int protection) const {
    return {file.get(), offset, size_bytes, protection};
}

Mapping Grant::map_doorbell(std::uint32_t doorbell_id) const {
    return map(PINBELL_SPACE_BYTES + doorbell_id * page_bytes, page_bytes);
}

int Grant::copy(std::uint64_t offset, const std::vector<pinbell_segment>& segments,
                std::uint32_t flags) const {
    const pinbell_copy request{offset, to_address(segments.data()),
                               static_cast<std::uint32_t>(segments.size()), flags};
    return ioctl(file.get(), PINBELL_GRANT_COPY, &request);
}

int Grant::write(std::uint64_t offset, const void* source, std::size_t size_bytes) const {
    return copy(offset, {{to_address(source), size_bytes}}, PINBELL_COPY_TO_REGION);
}

int Grant::read(std::uint64_t offset, void* target, std::size_t size_bytes) const {
    return copy(offset, {{to_address(target), size_bytes}}, 0);
}

int Grant::ring(std::uint32_t doorbell_id) const {
    const pinbell_id request{doorbell_id};
    return ioctl(file.get(), PINBELL_DOORBELL_RING, &request);
}

Descriptor Domain::open_device() {
    return Descriptor(open(PINBELL_DEVICE_PATH, O_RDWR | O_CLOEXEC));
}

int Domain::pin(const void* address, std::uint64_t size_bytes, std::uint64_t offset,
                std::uint32_t flags) const {
    const pinbell_pin request{to_address(address), size_bytes, offset, flags};
    return ioctl(file.get(), PINBELL_REGION_PIN, &request);
}

int Domain::pin(const Mapping& memory, std::uint64_t offset, std::uint32_t flags) const {
    return pin(memory.data(), memory.size(), offset, flags);
}

int Domain::unpin(std::uint64_t offset) const {
    const pinbell_unpin request{offset};
    return ioctl(file.get(), PINBELL_REGION_UNPIN, &request);
}

int Domain::create_object(unsigned long command, std::uint32_t* id) const {
    pinbell_create request{};
    const int created = ioctl(file.get(), command, &request);
    if (id != nullptr) *id = request.id;
    return created;
}

Grant Domain::create_grant() const {
    return create_owned_object<Grant>(*this, PINBELL_GRANT_CREATE);
}

int Domain::revoke(std::uint32_t grant_id) const {
    const pinbell_id request{grant_id};
    return ioctl(file.get(), PINBELL_GRANT_REVOKE, &request);
}

Doorbell Domain::create_doorbell() const {
    return create_owned_object<Doorbell>(*this, PINBELL_DOORBELL_CREATE);
}
