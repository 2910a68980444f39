// Port reservations and listener look-up for the processes that share a PINBELL_DIR.
#pragma once

#include <rdma/rdma_cma.h>

#include <vector>

#include "os/byte_locks.hpp"
#include "os/ip_address.hpp"
#include "os/random.hpp"
#include "os/socket_directory.hpp"

namespace pinbell::cm {

struct Binding {
    rdma_port_space space;
    os::IpAddress address;
    bool is_dual_stack = false;  // only for a wildcard
    bool is_shared = false;      // with other shared bindings: RDMA_OPTION_ID_REUSEADDR
    /// An ephemeral port that rdma_resolve_addr chose. It is reserved on every address.
    bool is_source_port = false;

    /// Returns the name of its listener's socket in PINBELL_DIR.
    std::string get_name() const;
};

bool is_port_space(rdma_port_space space);

/// A reservation is a byte-range lock on the directory, so it is released when its owner exits and
/// leaves no file.
class Ports {
public:
    explicit Ports(const std::string& directory_path)
        : directory_(directory_path), locks_(directory_.reopen()) {}

    const os::SocketDirectory& get_directory() const { return directory_; }
    bool has_listener(rdma_port_space space, const os::IpAddress& destination) const;
    /// Returns an empty descriptor if there is no listener. If another process has bound the port,
    /// waits up to qperf_listen_timeout for it to listen. Needs no lock.
    os::Descriptor connect_to_listener(rdma_port_space space,
                                       const os::IpAddress& destination) const;

    class PortReservation {
    public:
        /// Port 0 selects a free one. Throws EADDRINUSE.
        PortReservation(Ports& ports, Binding requested);
        ~PortReservation();
        PortReservation(const PortReservation&) = delete;
        PortReservation& operator=(const PortReservation&) = delete;

        const Binding& get_binding() const { return binding_; }
        /// Keeps the current binding if it throws.
        void rebind(const Binding& requested);

    private:
        Ports& ports_;
        Binding binding_;
    };

private:
    bool is_locked_by_other_process(const std::vector<os::ByteLocks::Range>& bindings) const;
    /// `current`, which may be null, is the caller's own binding, and is not a conflict.
    bool try_reserve(const Binding& requested, const Binding* current);
    Binding reserve_binding(const Binding& requested, const Binding* current);
    Binding reserve_ephemeral_port(Binding requested);

    os::SocketDirectory directory_;
    os::ByteLocks locks_;
    uint32_t locks_generation_ = 0;                       // of the directory
    uint32_t next_source_index_ = os::get_random_bits();  // in the ephemeral range
};

}  // namespace pinbell::cm
