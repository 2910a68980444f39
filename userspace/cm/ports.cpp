#include "cm/ports.hpp"

#include <algorithm>
#include <array>
#include <format>

#include "os/deadline.hpp"
#include "os/hash.hpp"
#include "os/random.hpp"
#include "os/socket.hpp"
#include "verbs/extensions.hpp"

namespace pinbell::cm {
namespace {

using Range = os::ByteLocks::Range;

struct PortSpace {
    rdma_port_space number;
    const char* name;
};

constexpr std::array<PortSpace, 4> port_spaces{
    {{RDMA_PS_TCP, "tcp"}, {RDMA_PS_UDP, "udp"}, {RDMA_PS_IB, "ib"}, {RDMA_PS_IPOIB, "ipoib"}}};

size_t get_space_index(rdma_port_space space) {
    return std::ranges::find(port_spaces, space, &PortSpace::number) - port_spaces.begin();
}

// From the most significant bit, a lock's offset encodes the port space, the port, whether the
// binding is shared, its family, and a hash of its address, which is 0 for a wildcard.
enum Family : uint64_t { both, ipv4, ipv6, family_count = 4 };
constexpr uint64_t hash_count = 1ULL << 40;

uint64_t get_port_index(const Binding& binding) {
    return get_space_index(binding.space) << 16 | binding.address.get_port();
}

// The kernel searches a file's locks linearly, but merges adjacent ones. Source ports, of which
// there may be thousands, are therefore consecutive, and have consecutive offsets after all others.
uint64_t get_source_port_offset(const Binding& binding) {
    return (port_spaces.size() << 16) * 2 * family_count * hash_count + get_port_index(binding);
}

uint64_t get_wildcard_offset(const Binding& binding, bool shared, Family family) {
    return ((get_port_index(binding) * 2 + (shared ? 1 : 0)) * family_count + family) * hash_count;
}

Family get_family(const Binding& binding) {
    if (binding.is_dual_stack) return both;
    return binding.address.is_ipv4() ? ipv4 : ipv6;
}

uint64_t hash_address(const os::IpAddress& address) {
    if (address.is_wildcard()) return 0;
    return 1 + os::compute_stable_hash(address.to_in6_addr().s6_addr) % (hash_count - 1);
}

uint64_t get_lock_offset(const Binding& binding) {
    if (binding.is_source_port) return get_source_port_offset(binding);
    return get_wildcard_offset(binding, binding.is_shared, get_family(binding)) +
           hash_address(binding.address);
}

/// Returns the lock ranges of the shared or exclusive bindings that overlap `binding`.
std::vector<Range> get_overlapping_ranges(const Binding& binding, bool shared) {
    const uint64_t dual_stack_offset = get_wildcard_offset(binding, shared, both);
    const uint64_t wildcard = get_wildcard_offset(binding, shared, get_family(binding));
    if (binding.is_dual_stack || binding.is_source_port)
        return {{dual_stack_offset, family_count * hash_count}};
    if (binding.address.is_wildcard()) return {{dual_stack_offset, 1}, {wildcard, hash_count}};
    return {{dual_stack_offset, 1}, {wildcard, 1}, {wildcard + hash_address(binding.address), 1}};
}

std::vector<Range> get_conflicting_ranges(const Binding& binding) {
    auto ranges = get_overlapping_ranges(binding, false);
    ranges.push_back({get_source_port_offset(binding), 1});
    if (!binding.is_shared)
        std::ranges::copy(get_overlapping_ranges(binding, true), std::back_inserter(ranges));
    return ranges;
}

/// A listener on the exact address matches even if the address is another network namespace's.
std::vector<std::string> get_listener_names(rdma_port_space space,
                                            const os::IpAddress& destination) {
    const Binding exact{space, destination};
    if (!destination.is_local()) return {exact.get_name()};
    const auto any = os::IpAddress::make_wildcard(destination.is_ipv4() ? AF_INET : AF_INET6)
                         .with_port(destination.get_port());
    return {exact.get_name(), Binding{space, any}.get_name(), Binding{space, any, true}.get_name()};
}

}  // namespace

std::string Binding::get_name() const {
    return std::format("{}-{}-{}", port_spaces.at(get_space_index(space)).name, address.get_port(),
                       is_dual_stack ? "any" : address.format_host());
}

bool is_port_space(rdma_port_space space) {
    return get_space_index(space) < port_spaces.size();
}

bool Ports::has_listener(rdma_port_space space, const os::IpAddress& destination) const {
    return std::ranges::any_of(get_listener_names(space, destination),
                               [&](const auto& name) { return directory_.has_listener(name); });
}

os::Descriptor Ports::connect_to_listener(rdma_port_space space,
                                          const os::IpAddress& destination) const {
    const auto names = get_listener_names(space, destination);
    os::Descriptor socket;
    const auto try_connect = [&](const std::string& name) {
        socket = directory_.connect(name);
        return static_cast<bool>(socket);
    };
    const auto bindings = get_conflicting_ranges({space, destination});
    os::wait_until(verbs::extensions.qperf_listen_timeout, [&] {
        return std::ranges::any_of(names, try_connect) || !is_locked_by_other_process(bindings);
    });
    return socket;
}

bool Ports::is_locked_by_other_process(const std::vector<Range>& bindings) const {
    return std::ranges::any_of(bindings,
                               [&](Range range) { return locks_.is_locked_by_others(range); });
}

// A directory supports only shared locks, so each process locks and then checks for conflicts. If
// two conflict, both release, and the first to retry after a random backoff wins.
bool Ports::try_reserve(const Binding& requested, const Binding* current) {
    if (const uint32_t generation = directory_.recreate_if_removed();
        generation != locks_generation_) {
        locks_.move_to_file(directory_.reopen());
        locks_generation_ = generation;
    }
    const auto is_locked_locally = [&](Range range) {
        const bool includes_current =
            current && get_lock_offset(*current) - range.first < range.count;
        return locks_.count_local_locks(range) > (includes_current ? 1 : 0);
    };
    const auto bindings =
        get_conflicting_ranges(requested);  // first: a later throw would leak the lock
    if (std::ranges::any_of(bindings, is_locked_locally)) return false;
    while (!is_locked_by_other_process(bindings)) {
        locks_.acquire(get_lock_offset(requested));
        if (!is_locked_by_other_process(bindings)) return true;
        locks_.release(get_lock_offset(requested));
        os::sleep_for(std::chrono::microseconds(os::get_random_bits() % 200));
    }
    return false;
}

Binding Ports::reserve_binding(const Binding& requested, const Binding* current) {
    if (try_reserve(requested, current)) return requested;
    os::throw_error(EADDRINUSE, "port {} of {} is in use", requested.address.get_port(),
                    requested.address.format_host());
}

Binding Ports::reserve_ephemeral_port(Binding requested) {
    constexpr uint32_t first = 32768;  // Linux's default ephemeral range
    constexpr uint32_t count = 61000 - first;
    constexpr uint32_t retry_stride =
        7919;  // coprime to `count`; skips another process's consecutive ports
    uint32_t index =
        (requested.is_source_port ? next_source_index_ : os::get_random_bits()) % count;
    requested.is_shared = false;
    for (uint32_t step = 0; step < count; ++step, index = (index + retry_stride) % count) {
        requested.address = requested.address.with_port(first + index);
        if (!try_reserve(requested, nullptr)) continue;
        if (requested.is_source_port) next_source_index_ = index + 1;
        return requested;
    }
    os::throw_error(EADDRNOTAVAIL, "all {} ephemeral ports are in use", count);
}

Ports::PortReservation::PortReservation(Ports& ports, Binding requested)
    : ports_(ports),
      binding_(requested.address.get_port() == 0 ? ports.reserve_ephemeral_port(requested)
                                                 : ports.reserve_binding(requested, nullptr)) {}

Ports::PortReservation::~PortReservation() {
    ports_.locks_.release(get_lock_offset(binding_));
}

void Ports::PortReservation::rebind(const Binding& requested) {
    const Binding previous = std::exchange(binding_, ports_.reserve_binding(requested, &binding_));
    ports_.locks_.release(get_lock_offset(previous));
}

}  // namespace pinbell::cm
