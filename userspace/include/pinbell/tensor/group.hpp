// The member API of a group that `pinbell launch` has started.
#pragma once

#include <pinbell/tensor/slices.hpp>

#pragma GCC visibility push(default)
namespace pinbell::tensor {

/// A member has failed, left or called reform(). Every call throws it until reform().
class GroupChanged : public std::runtime_error {
public:
    using runtime_error::runtime_error;
};

/// Thread-safe; blocking calls are serialized. Calls throw Unavailable once the launcher has exited
/// or has replaced this member.
class Group {
public:
    static constexpr size_t max_note_bytes = 256;

    /// Joins, and blocks until every rank has joined. A blocked call invokes `while_waiting` every
    /// 100 ms. That may call check() and checkpointed(), and may throw to cancel the blocked call,
    /// after which reform() is required.
    explicit Group(std::function<void()> while_waiting = {});
    Group(Group&&) noexcept;
    Group& operator=(Group&&) noexcept;
    /// Leaves the group.
    ~Group();

    /// Rank 0 is the coordinator.
    uint32_t rank() const;
    uint32_t size() const;
    /// Starts at 1, and is incremented each time the group forms again.
    uint64_t epoch() const;
    /// The number of members replaced before this epoch began.
    uint64_t replacements() const;
    /// Options for a Server that the other members can connect to.
    ServerOptions server_options() const;

    /// barrier() and exchange() complete in all surviving members, or in none.
    void barrier();
    /// All-gather: returns each member's `note`, indexed by rank.
    std::vector<std::string> exchange(std::string_view note);
    /// Throws GroupChanged if the epoch has ended. Never blocks.
    void check();
    /// Blocks until every rank has joined a new epoch.
    void reform();
    /// Calls `work`, and again after each group change, until it has returned in every member.
    /// Unavailable counts as a group change if a member has been replaced.
    void run(const std::function<void()>& work);

    /// Reports a checkpoint to the launcher, which resets its attempt count.
    void checkpointed(std::string_view note = {});
    /// The last `note` that any member passed to checkpointed() before this epoch began.
    std::optional<std::string> last_checkpoint() const;

private:
    class State;
    std::unique_ptr<State> state_;
};

}  // namespace pinbell::tensor
#pragma GCC visibility pop
