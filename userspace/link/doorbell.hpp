// The doorbell with which one peer wakes this process's progress thread: a module doorbell, or a
// memfd page and an eventfd. This is the only implementation of the sleep/wake handshake.
#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <vector>

#include "os/driver.hpp"
#include "os/mapping.hpp"

namespace pinbell::link {

struct DoorbellPage {
    std::atomic<uint32_t> is_sleeping;  // set by the progress thread, cleared by the waker
    std::atomic<uint32_t> armed_count;  // while nonzero, every message rings the doorbell
};

/// The doorbell id when the module is not in use.
constexpr uint32_t eventfd_doorbell_id = ~0U;

/// The local side, on which the progress thread sleeps.
class Doorbell {
public:
    /// Uses an eventfd if `driver` is null. Appends the peer's descriptors to `hello_descriptors`.
    Doorbell(const os::DriverDomain* driver, std::vector<os::Descriptor>& hello_descriptors);

    uint32_t get_id() const { return id_; }
    const os::Descriptor& get_descriptor() const { return wakeup_; }

    /// The caller must then check for work again. The fence pairs with
    /// RemoteDoorbell::fence_before_ring().
    void announce_sleep() const {
        // The peer reads this cache line for each message, so it is written only if it changes.
        if (get_page().is_sleeping.load(std::memory_order_relaxed) != 1)
            get_page().is_sleeping.store(1, std::memory_order_relaxed);
        std::atomic_thread_fence(std::memory_order_seq_cst);
    }

    /// Increments or decrements `armed_count`. The rules of announce_sleep() apply.
    void update_armed_count(bool is_arming) const {
        get_page().armed_count.fetch_add(is_arming ? 1 : -1, std::memory_order_relaxed);
        std::atomic_thread_fence(std::memory_order_seq_cst);
    }

private:
    DoorbellPage& get_page() const { return *mapping_->as<DoorbellPage>(); }

    uint32_t id_ = eventfd_doorbell_id;
    os::Descriptor wakeup_;
    std::optional<os::Mapping> mapping_;
};

enum class WakeMode { if_armed, always };

/// A peer's doorbell, which this process rings.
class RemoteDoorbell {
public:
    RemoteDoorbell(uint32_t id, std::span<os::Descriptor> received_descriptors);

    /// Call between publishing work and ring_doorbell(). Pairs with the fences in Doorbell.
    static void fence_before_ring() { std::atomic_thread_fence(std::memory_order_seq_cst); }

    bool is_armed() const {
        return mapping_.as<DoorbellPage>()->armed_count.load(std::memory_order_relaxed) != 0;
    }

    void ring_doorbell(WakeMode wake_mode) const {
        if (wake_mode == WakeMode::if_armed && !is_armed()) return;
        DoorbellPage& page = *mapping_.as<DoorbellPage>();
        if (page.is_sleeping.load(std::memory_order_relaxed) != 0 &&
            page.is_sleeping.exchange(0) != 0)
            wake_peer();
    }

private:
    [[gnu::noinline]] void wake_peer() const;

    uint32_t id_;
    os::Mapping mapping_;
    os::Descriptor wakeup_;  // the grant, or the eventfd
};

}  // namespace pinbell::link
