// Bidirectional traffic that either side can verify after the other has been killed.
#pragma once

#include <array>
#include <atomic>

#include "verbs/fixture/endpoint.h"

namespace sanity {

// One side's progress, in memory that both sides share.
struct SharedProgress {
    std::atomic<bool> has_address;
    QpAddress address;
    Span memory;                             // the other side maps it at the same address
    std::atomic<std::size_t> success_count;  // of the requests that have a slot
};

// Requests cycle through WRITE, READ, SEND and FETCH_ADD. Request N uses slot N on both sides.
class Flow {
public:
    static constexpr std::size_t slot_count = 24;
    static constexpr std::size_t slot_bytes = 40 * kib;
    static constexpr std::size_t memory_bytes = (2 * slot_count + 1) * slot_bytes;

    // Must be identical on both sides.
    struct Plan {
        std::size_t pattern;
        std::array<std::size_t, slot_count> sizes;
    };

    // Call before either side opens the device.
    static void initialize_memory(Span memory, const Plan& plan);

    // Posts the receives.
    Flow(const Qp& qp, const Plan& plan, SharedProgress& own, const SharedProgress& other);

    // Posts a request if fewer than the maximum are outstanding, and checks one completion. Small
    // READs follow the requests with slots indefinitely. Returns false if nothing completed.
    bool run_step();
    [[nodiscard]] bool is_complete() const;
    [[nodiscard]] bool has_failed() const { return failure_count_ != 0; }

    // Call after the other side has exited. Checks that every request completes once, and that the
    // data of every successful request of either side is in memory.
    void verify_results();

private:
    [[nodiscard]] WorkRequest make_request(std::size_t index) const;
    [[nodiscard]] Span get_local_slot(Span memory, std::size_t index) const;
    [[nodiscard]] Span get_target_slot(Span memory, std::size_t index) const;
    bool poll_completion();
    void check_send_completion(const ibv_wc& completion);
    void check_recv_completion(const ibv_wc& completion);
    void check_effects(Span target, std::size_t success_count, std::size_t attempted) const;

    Qp qp_;
    const Plan& plan_;
    SharedProgress& own_;
    const SharedProgress& other_;
    std::size_t posted_count_ = 0;
    std::size_t completed_count_ = 0;
    std::size_t failure_count_ = 0;
    std::size_t received_count_ = 0;
    std::size_t recv_completion_count_ = 0;
};

}  // namespace sanity
