#include "host/memlock.hpp"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "host/unix_group.hpp"

namespace pinbell::host {
namespace {

bool is_in_initial_user_namespace() {
    constexpr ino_t initial_namespace_inode = 0xEFFFFFFD;  // the kernel's PROC_USER_INIT_INO
    struct stat status{};
    // A kernel without user namespaces has no such file.
    return stat("/proc/self/ns/user", &status) != 0 || status.st_ino == initial_namespace_inode;
}

// CAP_IPC_LOCK bypasses RLIMIT_MEMLOCK only in the initial user namespace.
bool has_ipc_lock_capability() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    return syscall(SYS_capget, &header, sets.data()) == 0 &&
           (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0 && is_in_initial_user_namespace();
}

rlimit get_memlock_rlimit() {
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    return limit;
}

}  // namespace

std::optional<uint64_t> get_pin_limit_bytes() {
    if (get_memlock_rlimit().rlim_cur == RLIM_INFINITY || has_ipc_lock_capability())
        return std::nullopt;
    return get_memlock_rlimit().rlim_cur;
}

std::string get_pin_limit_remedy() {
    if (get_memlock_rlimit().rlim_max == RLIM_INFINITY) return "run 'ulimit -l unlimited'";
    // pam_limits applies the group's limits only at login.
    const std::string service_remedy =
        "give a systemd service LimitMEMLOCK=infinity, and a container '--ulimit memlock=-1'";
    const auto join_remedy = get_join_group_remedy();
    if (!join_remedy)
        return "the pinbell group removes the limit only for logins; " + service_remedy;
    if (find_group_id()) return *join_remedy + " (members of the pinbell group have no limit)";
    return "raise 'ulimit -l' in /etc/security/limits.conf, or install pinbell-dkms (deb) or "
           "pinbell-kmod (rpm) and " +
           *join_remedy + "; " + service_remedy;
}

}  // namespace pinbell::host
