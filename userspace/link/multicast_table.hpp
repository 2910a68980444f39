// Multicast group membership among the processes that share PINBELL_DIR.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "os/deadline.hpp"
#include "os/mapping.hpp"
#include "os/socket_directory.hpp"

namespace pinbell::link {

/// A dead process's entries remain until a sender detects its exit or any QP joins a group, so a
/// receiver must verify its own membership.
class MulticastTable {
public:
    explicit MulticastTable(const os::SocketDirectory& directory) : directory_(directory) {}

    void add_member(const ibv_gid& group, uint32_t qp_number);
    void remove_member(const ibv_gid& group, uint32_t qp_number);

    /// A sender's copy of one group's membership.
    struct MemberList {
        std::vector<uint32_t> qp_numbers;  // in ascending order
        std::shared_ptr<const os::Mapping> change_counter;
        uint32_t change_count = 0;
        uint32_t restoration_count = 0;
        os::Duration expiry{};  // in case PINBELL_DIR is removed, and no restoration arrives
    };

    /// Reads the directory only if a membership has changed since the last call for `members`.
    void update_members(const ibv_gid& group, MemberList& members) {
        if (!members.change_counter ||
            get_change_count(*members.change_counter) != members.change_count ||
            restoration_count_ != members.restoration_count ||
            os::get_coarse_time() >= members.expiry)
            read_members(group, members);
    }

    /// Recreates this process's entries if PINBELL_DIR has been removed.
    void restore_memberships();

private:
    enum class Wait { no, yes };

    static std::atomic<uint32_t>& get_change_count(const os::Mapping& change_counter) {
        return *change_counter.as<std::atomic<uint32_t>>();
    }

    [[gnu::noinline]] void read_members(const ibv_gid& group, MemberList& members);
    void map_change_counter();
    void prepare_directory(Wait wait);
    void request_restoration(Wait wait) const;
    void create_entry(const std::string& path) const;
    void remove_dead_members() const;

    const os::SocketDirectory& directory_;
    std::atomic<uint32_t> restoration_count_{0};
    std::mutex lock_;  // guards the members below
    std::set<std::string> own_entries_;
    std::shared_ptr<const os::Mapping> change_counter_;  // every process counts its changes here
    ino_t change_counter_inode_ = 0;
    uint32_t generation_ = 0;  // of the directory that holds own_entries_
};

}  // namespace pinbell::link
