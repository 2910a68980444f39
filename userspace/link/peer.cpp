#include "link/peer.hpp"

#include <utility>
#include <vector>

namespace pinbell::link {
namespace {

os::Mapping create_ring(std::vector<os::Descriptor>& hello_descriptors) {
    hello_descriptors.push_back(os::create_memory_file("pinbell-ring", sizeof(RingLayout)));
    return {hello_descriptors.back(), sizeof(RingLayout), os::Protection::read_write};
}

}  // namespace

Peer::Peer(uint32_t process_index, uint32_t link_id, const os::DriverDomain* driver,
           std::vector<os::Descriptor>& hello_descriptors)
    : process_index_(process_index),
      link_id_(link_id),
      ring_(create_ring(hello_descriptors)),
      doorbell_(driver, hello_descriptors),
      consumer_(*ring_.as<RingLayout>()) {}

void Peer::set_tx_channel(std::unique_ptr<TxChannel> tx_channel) {
    owned_tx_channel_ = std::move(tx_channel);
    tx_channel_.store(owned_tx_channel_.get(), std::memory_order_release);
}

void Peer::mark_disconnected() {
    is_disconnected_.store(true, std::memory_order_release);
    if (!get_tx_channel()) return;
    get_tx_channel()->get_remote_memory().get_imports().clear();
    get_tx_channel()->get_revocable_mappings().revoke_all();
    get_tx_channel()->get_remote_channels().clear();
}

bool Peer::holds_hazard(HazardFilter filter) const {
    if ((is_disconnected() && !is_process_alive()) || !has_hazard(get_hazards(), filter))
        return false;
    // Only the peer's progress thread releases the hazard of a RevocableMapping, so wake it.
    if (get_hazards().mapping_slot_count != 0 && get_tx_channel())
        get_tx_channel()->get_doorbell().ring_doorbell(WakeMode::always);
    return true;
}

// Testing is_armed() before the fence keeps the fence off the path of two polling processes. A
// sender that arms concurrently misses this wake-up, and sees the progress on its next timer.
void Peer::report_progress() const {
    if (!get_tx_channel() || !get_tx_channel()->get_doorbell().is_armed()) return;
    RemoteDoorbell::fence_before_ring();
    get_tx_channel()->get_doorbell().ring_doorbell(WakeMode::always);
}

}  // namespace pinbell::link
