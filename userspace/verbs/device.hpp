// The state that all contexts of a process share, from the first open to the last close.
#pragma once

#include "link/local_process.hpp"
#include "verbs/address.hpp"
#include "verbs/arm_word_indexes.hpp"
#include "verbs/datagram_sources.hpp"
#include "verbs/deferred_wakeup.hpp"
#include "verbs/dispatcher.hpp"
#include "verbs/injector.hpp"
#include "verbs/pending_qps.hpp"

namespace pinbell::verbs {

class Device final : link::ProgressHandler {
public:
    static std::shared_ptr<Device> open();
    /// Null if the device is not open, or is being opened.
    static std::shared_ptr<Device> find_open();

    /// The element of ibv_get_device_list. Provider libraries read past the public struct; zeros
    /// there make them reject the device.
    struct ListEntry {
        ibv_device device;
        std::array<std::byte, 256> private_tail;
    };
    static ListEntry list_entry;

    explicit Device(os::Settings settings);

    link::LocalProcess& get_process() { return process_; }
    Dispatcher& get_dispatcher() { return dispatcher_; }
    PendingQpList& get_pending_qps() { return pending_qps_; }
    ArmWordIndexes& get_arm_word_indexes() { return arm_word_indexes_; }
    const Address& get_address() const { return address_; }
    DatagramSources& get_datagram_sources() { return datagram_sources_; }
    link::MulticastTable& get_multicast_table() {
        return process_.get_peer_table().get_multicast_table();
    }
    /// Null unless PINBELL_INJECT names a fault.
    Injector* get_injector() const { return injector_.get(); }

    /// Delivers the messages in every peer's ring.
    void deliver_all();

private:
    link::DrainResult deliver_messages(link::Peer& peer) override {
        const DeferredWakeup deferred_wakeup;
        return dispatcher_.deliver(peer);
    }
    void on_peer_doorbell(const std::shared_ptr<link::Peer>& peer) override {
        datagram_sources_.add_peer(peer);
    }
    void on_peer_disconnect(const std::shared_ptr<link::Peer>& peer) override {
        datagram_sources_.remove_peer(peer);
    }
    void resume_deferred_work() override {
        const DeferredWakeup deferred_wakeup;
        pending_qps_.resume_all();
    }
    void on_timer() override {
        pending_qps_.on_timer();
        deliver_datagram_batches();
    }
    void deliver_datagram_batches();

    std::unique_ptr<Injector> injector_;
    Dispatcher dispatcher_;
    ArmWordIndexes arm_word_indexes_;
    DatagramSources datagram_sources_{dispatcher_};
    PendingQpList pending_qps_;
    os::BiasedLock batch_lock_;  // replaces the inbound lock while a DatagramBatch is delivered
    link::LockAccessor batch_accessor_{batch_lock_};
    link::LocalProcess process_;  // declared after all that its progress thread uses
    Address address_;
};

}  // namespace pinbell::verbs
