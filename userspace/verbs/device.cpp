#include "verbs/device.hpp"

#include <pthread.h>

#include <thread>

#include "link/datagram_batch.hpp"

namespace pinbell::verbs {
namespace {

struct DeviceInstance {
    std::mutex lock;  // serializes opening; the free() hook reads `device` without it
    std::atomic<std::weak_ptr<Device>> device;
};

/// A forked child gets a new instance, and does not touch its copy of the parent's device.
DeviceInstance& get_instance() {
    static DeviceInstance* instance = [] {
        pthread_atfork(nullptr, nullptr, [] { new (&get_instance()) DeviceInstance; });
        return new DeviceInstance;
    }();
    return *instance;
}

// An adapter would already have sent the deferred datagrams. A signal handler may have called
// exit() while this thread holds a lock, so another thread sends them.
[[gnu::destructor]] void send_datagrams_at_exit() {
    constexpr auto timeout = std::chrono::seconds(2);
    const auto device = Device::find_open();
    if (!device) return;
    static constinit std::atomic<bool> is_done = false;
    os::catch_to_errno("sending datagrams at exit", [&] {
        std::thread sender([device] {
            device->get_pending_qps().send_deferred_datagrams();
            is_done = true;
        });
        os::wait_until(timeout, [] { return is_done.load(); }) ? sender.join() : sender.detach();
    });
}

}  // namespace

std::shared_ptr<Device> Device::open() {
    const std::lock_guard guard(get_instance().lock);
    auto device = find_open();
    if (device && !device->get_process().get_progress_thread().has_lost_descriptors())
        return device;
    const auto destroy = [](Device* closed) {
        if (!closed->get_process().get_progress_thread().has_lost_descriptors()) delete closed;
    };
    device.reset(new Device(os::read_settings()), destroy);
    get_instance().device = device;
    return device;
}

std::shared_ptr<Device> Device::find_open() {
    return get_instance().device.load().lock();
}

void Device::deliver_all() {
    for (const auto& peer : process_.get_peer_table().list_peers())
        os::wait_until(link::revocation_timeout,
                       [&] { return deliver_messages(*peer) == link::DrainResult::complete; });
}

void Device::deliver_datagram_batches() {
    for (const os::Descriptor& file : process_.get_peer_table().take_datagram_batches()) {
        deliver_all();  // the messages in the rings were sent earlier
        link::DatagramBatch::read_file(
            file, [&](link::RingHeader header, const std::byte* payload) {
                const DeferredWakeup deferred_wakeup;
                const std::lock_guard guard(batch_lock_);
                header.connection =
                    process_.get_segment().get_endpoint_entry(header.connection).connection;
                dispatcher_.deliver_datagram(header, payload);
            });
    }
}

constinit Device::ListEntry Device::list_entry{{{},
                                                IBV_NODE_CA,
                                                IBV_TRANSPORT_IB,
                                                "pinbell0",
                                                "pinbell0",
                                                "/sys/class/infiniband_verbs/pinbell0",
                                                "/sys/class/infiniband/pinbell0"}};

Device::Device(os::Settings settings)
    : injector_(Injector::create(settings.fault_specification)),
      pending_qps_([this](os::Duration delay) { process_.get_progress_thread().arm_timer(delay); }),
      process_(std::move(settings), *this),
      address_(process_.get_peer_table().get_directory().get_identity()) {}

}  // namespace pinbell::verbs
