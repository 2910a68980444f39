#include "host/unix_group.hpp"

#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include <format>

namespace pinbell::host {
namespace {

constexpr const char* group_name = "pinbell";

bool has_member(const group& entry, const std::string& user) {
    for (char** member = entry.gr_mem; *member; ++member) {
        if (user == *member) return true;
    }
    return false;
}

}  // namespace

std::optional<gid_t> find_group_id() {
    const group* entry = getgrnam(group_name);
    return entry ? std::optional(entry->gr_gid) : std::nullopt;
}

std::optional<std::string> get_join_group_remedy() {
    const std::string user = get_user_name(getuid());
    const group* entry = getgrnam(group_name);
    if (entry && (entry->gr_gid == getegid() || group_member(entry->gr_gid))) return std::nullopt;
    if (entry && has_member(*entry, user))
        return std::format("log in again: this session began before {} joined the group", user);
    return std::format("run 'sudo usermod -aG {} {}', then log in again", group_name, user);
}

std::string get_user_name(uid_t user) {
    const passwd* entry = getpwuid(user);
    return entry ? entry->pw_name : std::to_string(user);
}

}  // namespace pinbell::host
