#include "link/doorbell.hpp"

#include <sys/eventfd.h>

#include <utility>

#include "os/events.hpp"

namespace pinbell::link {
namespace {

os::Mapping map_doorbell_page(uint32_t id, std::span<const os::Descriptor> received_descriptors) {
    if (id == eventfd_doorbell_id && received_descriptors.size() == 2 &&
        os::is_eventfd(received_descriptors[1])) {
        return os::map_sealed_file(received_descriptors[0], os::get_page_bytes(),
                                   os::Protection::read_write);
    }
    if (id != eventfd_doorbell_id && received_descriptors.size() == 1 &&
        os::is_grant(received_descriptors[0])) {
        return {received_descriptors[0], os::get_page_bytes(), os::Protection::read_write,
                os::get_doorbell_offset(id)};
    }
    os::throw_error(
        EPROTO,
        "the descriptors of the peer's doorbell {:#x} are missing or invalid ({} received); if "
        "this process is out of descriptors, raise `ulimit -n`",
        id, received_descriptors.size());
}

}  // namespace

Doorbell::Doorbell(const os::DriverDomain* driver, std::vector<os::Descriptor>& hello_descriptors) {
    if (driver) {
        os::DriverObject doorbell = driver->create_doorbell();
        id_ = doorbell.id;
        wakeup_ = std::move(doorbell.descriptor);
        mapping_.emplace(wakeup_, os::get_page_bytes(), os::Protection::read_write);
        hello_descriptors.push_back(driver->create_grant().descriptor);
    } else {
        wakeup_ = os::create_eventfd(EFD_NONBLOCK);
        hello_descriptors.push_back(
            os::create_memory_file("pinbell-doorbell", os::get_page_bytes()));
        mapping_.emplace(hello_descriptors.back(), os::get_page_bytes(),
                         os::Protection::read_write);
        hello_descriptors.push_back(wakeup_.duplicate());
    }
    announce_sleep();
}

RemoteDoorbell::RemoteDoorbell(uint32_t id, std::span<os::Descriptor> received_descriptors)
    : id_(id),
      mapping_(map_doorbell_page(id, received_descriptors)),
      wakeup_(std::move(received_descriptors.back())) {}

void RemoteDoorbell::wake_peer() const {
    if (id_ == eventfd_doorbell_id) {
        os::signal_eventfd(wakeup_);
    } else {
        os::ring_through_grant(wakeup_, id_);
    }
}

}  // namespace pinbell::link
