// Makes seeded random calls on the module, valid and invalid, in one of several threads that share
// descriptors and mappings. It must never read a secret byte, and no access may raise SIGBUS.
#pragma once

#include <atomic>
#include <vector>

#include "harness/seeded_random.h"
#include "module/support/counters.h"
#include "module/support/zones.h"

// In memory that all the processes share.
struct CallStats {
    static constexpr std::size_t max_operations = 32;

    std::atomic<std::uint64_t> calls;
    std::atomic<std::uint64_t> successes[max_operations];
    std::atomic<std::uint64_t> read_only_bytes_seen;
};

struct SharedState {
    const ProtectionZones& zones;
    CallStats& stats;
    int family;
    int fd_sockets[2];  // a socket pair that all processes share, for SCM_RIGHTS
};

class RandomCaller {
public:
    struct Operation {
        const char* name;
        unsigned weight;
        bool (RandomCaller::*call)();  // true if it succeeded
    };
    static const std::vector<Operation> operations;

    // Call once in each process.
    static void install_fault_handlers();

    RandomCaller(const SharedState& state, std::uint64_t stream);
    void run_random_operation();

private:
    enum ObjectType { domains, grants, doorbells, object_type_count };

    int pick_descriptor(ObjectType preferred_type);
    bool store_descriptor(ObjectType type, int number);
    std::uint64_t pick_offset();
    char* pick_address();
    std::size_t pick_length();
    std::uint32_t pick_invalid_flags();
    void check_bytes(std::span<const char> bytes) const;

    bool open_domain();
    bool close_descriptor();
    bool pin_region();
    bool unpin_region();
    bool create_object();
    bool revoke_grant();
    bool ring_doorbell();
    bool read_doorbell();
    bool copy_segments();
    bool send_random_ioctl();
    bool map_range();
    bool unmap_range();
    bool protect_range();
    bool remap_range();
    bool advise_range();
    bool access_range();
    bool change_pinned_mapping();
    bool send_descriptor();
    bool receive_descriptor();
    bool dump_counters();
    bool fork_child();

    const SharedState& state_;
    harness::SeededRandom random_;
    std::vector<const Operation*> weighted_operations_;
    std::vector<char> buffer_;
    std::uint64_t last_pin_offset_ = 0;
    std::uint32_t last_grant_id_ = 0;
    bool is_child_ = false;
};
