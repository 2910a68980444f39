// A group's members and failure count. It does no I/O and is not thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>

#pragma GCC visibility push(default)
namespace pinbell::tensor {

enum class Role { coordinator, worker };

/// The resource limits of one member. Zero means unlimited.
struct Resources {
    uint64_t memory_bytes = 0;
    uint32_t cores = 0;

    bool operator==(const Resources&) const = default;
};

/// Requests one member. It may call Roster::add() before or after it returns.
using Requester = std::function<void(Role role, const Resources& resources)>;

/// One coordinator and `size` - 1 workers. A call that throws std::invalid_argument leaves the
/// roster unchanged.
class Roster {
public:
    Roster(uint32_t size, uint32_t allowed_failures, Requester requester,
           Resources coordinator = {}, Resources worker = {});

    /// Calls the requester for each missing member that has no pending request. A failed
    /// coordinator is requested only after reset().
    void request_missing();
    void add(Role role, const std::string& id);
    void fail(const std::string& id);
    /// Clears the failure count, and allows a failed coordinator to be replaced.
    void reset();

    uint32_t size() const { return size_; }
    uint32_t allocated() const;
    uint32_t missing() const { return size_ - allocated(); }
    bool is_complete() const { return missing() == 0; }
    bool is_member(const std::string& id) const;
    bool is_coordinator(const std::string& id) const;

    bool has_coordinator_failed() const { return has_coordinator_failed_; }
    uint32_t failed_workers() const { return failed_workers_; }
    uint32_t failures() const { return failed_workers_ + (has_coordinator_failed_ ? 1 : 0); }
    bool is_budget_reached() const { return failures() >= allowed_failures_; }
    bool is_budget_exceeded() const { return failures() > allowed_failures_; }

private:
    struct Demand {
        Resources resources;
        uint32_t pending_count = 0;
    };

    void request(Role role, Demand& demand);

    uint32_t size_;
    uint32_t allowed_failures_;
    Requester requester_;
    Demand coordinator_demand_;
    Demand worker_demand_;
    std::optional<std::string> coordinator_;
    std::set<std::string> workers_;
    bool has_coordinator_failed_ = false;
    uint32_t failed_workers_ = 0;
};

}  // namespace pinbell::tensor
#pragma GCC visibility pop
