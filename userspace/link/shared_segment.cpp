#include "link/shared_segment.hpp"

#include "os/restartable_copy.hpp"

#include <atomic>
#include <bit>

namespace pinbell::link {
namespace {

constexpr uint32_t generation_mask = (1U << generation_bits) - 1;

}  // namespace

SharedSegment::SharedSegment()
    : file_(os::create_memory_file("pinbell-segment", sizeof(SegmentLayout))),
      mapping_(file_, sizeof(SegmentLayout), os::Protection::read_write) {
    os::seal_against_writers(file_);
    get_layout().accepts_queued_requests = os::has_restartable_copy();
}

// An entry uses all its generations before a new entry is touched, which keeps few pages resident.
uint32_t SharedSegment::allocate_key() {
    const std::lock_guard guard(lock_);
    const bool has_only_wrapped_entries =
        free_keys_.empty() || (free_keys_.front() & generation_mask) == 0;
    if (has_only_wrapped_entries && next_unused_index_ < key_count)
        return next_unused_index_++ << generation_bits;
    if (free_keys_.empty())
        os::throw_error(ENOMEM, "a process holds at most {} regions", key_count - 1);
    const uint32_t key = free_keys_.front();
    free_keys_.pop_front();
    return key;
}

uint32_t SharedSegment::allocate_window_keys() {
    for (;;) {
        const uint32_t key = allocate_key();
        const uint64_t first = os::round_up(key, window_tag_mask + 1);
        if (first >> generation_bits == key >> generation_bits) return first;
        free_key(key | generation_mask);
    }
}

void SharedSegment::publish_key(uint32_t key) {
    KeyEntry& entry = get_key_entry(key);
    // These publish the region; they pair with the acquires in check_local_access() and
    // check_remote_access().
    entry.local_key.store(key, std::memory_order_release);
    entry.key.store(key, std::memory_order_release);
}

void SharedSegment::revoke_remote_key(uint32_t key) {
    get_key_entry(key).key.store(0, std::memory_order_relaxed);
    advance_revocation_epoch();
}

void SharedSegment::restore_remote_key(uint32_t key) {
    get_key_entry(key).key.store(key, std::memory_order_release);
}

void SharedSegment::revoke_local_key(uint32_t key) {
    get_key_entry(key).local_key.store(0, std::memory_order_relaxed);
}

void SharedSegment::cancel_responses(uint32_t key) {
    get_key_entry(key).dereg_count.fetch_add(1, std::memory_order_relaxed);
}

void SharedSegment::free_key(uint32_t key) {
    const std::lock_guard guard(lock_);
    // Deregistration cannot fail at this point, so an allocation failure leaks the entry.
    os::catch_to_errno("freeing a key", [&] {
        if ((key & generation_mask) == generation_mask)
            return free_keys_.push_back(key & ~generation_mask);
        free_keys_.push_front(key + 1);
    });
}

uint32_t SharedSegment::open_endpoint(uint32_t qp_number, const Endpoint& endpoint) {
    const std::lock_guard guard(lock_);
    connection_generation_ = connection_generation_ % (max_connection >> endpoint_bits) + 1;
    const uint32_t connection =
        connection_generation_ << endpoint_bits | get_endpoint_index(qp_number);
    EndpointEntry& entry = get_endpoint_entry(qp_number);
    entry.endpoint = endpoint;
    // Publishes the endpoint; pairs with the acquire in RemoteEndpoint's constructor.
    entry.connection.store(connection, std::memory_order_release);
    return connection;
}

void SharedSegment::close_endpoint(uint32_t qp_number) {
    // The lock makes a second caller wait until the first has advanced the revocation epoch.
    const std::lock_guard guard(lock_);
    if (get_endpoint_entry(qp_number).connection.exchange(0, std::memory_order_relaxed) != 0)
        advance_revocation_epoch();
}

// Pairs with the barriers in HazardGuard::try_acquire_slot() and TxChannel::enqueue_message():
// either the owner then sees the peer's hazard or message, or the peer sees the new epoch.
void SharedSegment::advance_revocation_epoch() const {
    get_layout().revocation_epoch.fetch_add(1, std::memory_order_release);
    std::atomic_thread_fence(std::memory_order_seq_cst);
}

RecvWqeRing SharedSegment::allocate_recv_ring(uint32_t depth, uint32_t sge_capacity) {
    // Spare slots separate the cache lines that post_wqe() prefetches from those that senders read.
    constexpr uint32_t spare_slots = 24;
    RecvWqeRing ring{.mask = std::bit_ceil(depth + spare_slots) - 1, .sge_capacity = sge_capacity};
    const std::lock_guard guard(lock_);
    const auto offset = receive_heap_.allocate(ring.get_size_bytes());
    if (!offset)
        os::throw_error(
            ENOMEM,
            "cannot allocate {} bytes for a receive queue; a process's limit is {} bytes in total",
            ring.get_size_bytes(), receive_heap_bytes);
    ring.offset = *offset;
    return ring;
}

void SharedSegment::free_recv_ring(const RecvWqeRing& ring) {
    const std::lock_guard guard(lock_);
    receive_heap_.free(ring.offset, ring.get_size_bytes());
}

}  // namespace pinbell::link
