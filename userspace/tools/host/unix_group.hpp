// The Unix group `pinbell`, which the packages create. Its members have no memlock limit.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

namespace pinbell::host {

// Empty if this machine has no such group.
std::optional<gid_t> find_group_id();

// Returns the steps that give this user the group. Empty if this process already has it.
std::optional<std::string> get_join_group_remedy();

// Falls back to the numeric uid if it has no passwd entry.
std::string get_user_name(uid_t user);

}  // namespace pinbell::host
