// Corrupts the memory that a stopped peer shares with this process, as a wild pointer in the peer
// would, but aimed at the fields of the shared layouts.
#pragma once

#include <vector>

#include "harness/seeded_random.h"
#include "link/ring_layout.hpp"
#include "link/segment_layout.hpp"
#include "verbs/fixture/queues.h"

namespace sanity {

class MemoryCorruptor {
public:
    // `targets` are regions of this process. Injected requests use addresses near their bounds.
    MemoryCorruptor(pid_t peer, const Qp& local_qp, const Qp& remote_qp, Span remote_memory,
                    std::vector<Span> targets, std::uint64_t stream);
    ~MemoryCorruptor();
    MemoryCorruptor(const MemoryCorruptor&) = delete;
    MemoryCorruptor& operator=(const MemoryCorruptor&) = delete;

    void corrupt_random_field();
    // These overwrite their whole target with random bytes.
    void overwrite_rings();
    void overwrite_segment();

    // Replaces the value at `offset` in the peer's shared segment with `change(value)`.
    template <class T, class Change>
    void update_segment_field(std::size_t offset, Change change) {
        store(segment_ + offset, static_cast<T>(change(load<T>(segment_ + offset))));
    }
    [[nodiscard]] std::size_t get_region_offset() const;

    void inject_message(const pinbell::link::RingHeader& message);
    [[nodiscard]] std::uint32_t get_local_connection() const { return local_connection_; }

private:
    template <class T>
    T load(std::uint64_t address) const {
        T value{};
        CHECK_EQ(pread(peer_memory_fd_, &value, sizeof value, static_cast<off_t>(address)),
                 sizeof value);
        return value;
    }
    template <class T>
    void store(std::uint64_t address, const T& value) const {
        CHECK_EQ(pwrite(peer_memory_fd_, &value, sizeof value, static_cast<off_t>(address)),
                 sizeof value);
    }

    void mutate_within(std::uint64_t address, std::size_t size);
    void overwrite_range(std::uint64_t address, std::size_t size);
    void inject_random_message();
    void fake_consumer_progress();

    harness::SeededRandom random_;
    int peer_memory_fd_;  // /proc/PID/mem of the peer
    std::vector<Span> targets_;
    std::uint32_t remote_qp_number_;
    std::uint32_t remote_key_;
    std::uint32_t local_connection_ = 0;
    // Addresses in the peer.
    std::uint64_t segment_ = 0;
    std::uint64_t inbound_ring_ = 0;  // the ring that this process reads
    std::uint64_t outbound_ring_ = 0;
    std::vector<std::uint64_t> doorbells_;
};

}  // namespace sanity
