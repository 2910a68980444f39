#include "api/device.hpp"

#include "api/queue_pair.hpp"
#include "os/settings.hpp"

namespace pinbell::api {

Device::Device(std::string_view name)
    : adapter_(name),
      pd_(adapter_.take_ownership(adapter_.calls->alloc_pd(adapter_.context.get()),
                                  adapter_.calls->dealloc_pd, "allocate a protection domain")) {}

Device::~Device() {
    for (const auto& page : *qp_table_) delete page.load();
}

void Device::destroy_resources() {
    while (!qps_.empty()) remove(**qps_.begin());
    while (!cqs_.empty()) remove(**cqs_.begin());
    while (!regions_.empty()) remove_region(regions_.begin()->first);
}

pinbell_region Device::add_region(ibv_mr* mr, uint64_t address) {
    if (!mr) adapter_.throw_verbs_error(errno, "register the memory", true);
    VerbsPtr<ibv_mr> region(mr, adapter_.calls->dereg_mr);
    const std::lock_guard guard(lock_);
    regions_.emplace(mr->lkey, std::move(region));
    return {address, mr->length, mr->lkey, mr->rkey};
}

void Device::remove_region(uint32_t lkey) {
    const std::lock_guard guard(lock_);
    const auto found = regions_.find(lkey);
    if (found == regions_.end())
        os::throw_error(ENOENT, "lkey {:#x} is not a region of this device", lkey);
    adapter_.destroy_object(found->second, "deregister the memory");
    regions_.erase(found);
}

void Device::add(std::shared_ptr<CompletionQueue> cq) {
    const std::lock_guard guard(lock_);
    cqs_.insert(std::move(cq));
}

void Device::remove(CompletionQueue& cq) {
    const std::lock_guard guard(lock_);
    cq.destroy();
    cqs_.erase(cq.shared_from_this());
}

void Device::add(std::shared_ptr<QueuePair> qp) {
    const std::lock_guard guard(lock_);
    auto& page = (*qp_table_)[qp->get_number() / page_size];
    if (!page) page = new Page{};
    auto& entry = (*page)[qp->get_number() % page_size];
    entry = qps_.insert(std::move(qp)).first->get();
}

// The lock prevents a new QP with the same number from being added before the entry is cleared.
void Device::remove(QueuePair& qp) {
    const std::lock_guard guard(lock_);
    qp.destroy();
    (*(*qp_table_)[qp.get_number() / page_size])[qp.get_number() % page_size] = nullptr;
    qps_.erase(qp.shared_from_this());
}

void Device::throw_unknown_qp(uint32_t number) {
    check_qp_number("qp_number", number);
    os::throw_error(ENOENT, "qp_number {:#x} is not a queue pair of this device", number);
}

}  // namespace pinbell::api

using namespace pinbell::api;

int pinbell_open(const char* name, pinbell_device** device) {
    return call_control_path(__func__, [&] {
        pinbell_device*& out = dereference(device, "device");
        std::string specification = name ? name : "";
        if (pinbell::os::trim(specification).empty())
            specification = pinbell::os::get_environment_variable("PINBELL_DEVICE");
        if (pinbell::os::trim(specification).empty())
            specification = pinbell_private_verbs.device->name;
        out = new Device(specification);
    });
}

int pinbell_close(pinbell_device* device) {
    return call_control_path(__func__, [&] {
        Device& found = Device::find(device);
        found.destroy_resources();
        delete &found;
    });
}

int pinbell_query_device(pinbell_device* device, pinbell_device_info* info) {
    return call_control_path(__func__, [&] {
        const Adapter& adapter = Device::find(device).get_adapter();
        pinbell_device_info found{.max_message_bytes = adapter.port.max_msg_sz,
                                  .port = adapter.port_number,
                                  .gid_index = static_cast<uint8_t>(adapter.gid.gid_index)};
        adapter.name.copy(found.name, sizeof found.name - 1);
        copy_to_caller(info, "info", found);
    });
}
