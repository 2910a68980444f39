#include "host/device_node.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <format>

#include "host/unix_group.hpp"
#include "uapi/pinbell.h"

namespace pinbell::host {
namespace {

std::string get_container_remedy() {
    return "start a container with '--device " PINBELL_DEVICE_PATH "'";
}

std::string get_permission_remedy(int error) {
    // EACCES comes from the node's mode; other errors come from a device cgroup or a stale node.
    if (error != EACCES) return get_container_remedy();
    struct stat node{};
    const auto join_remedy = get_join_group_remedy();
    if (join_remedy && stat(PINBELL_DEVICE_PATH, &node) == 0 && node.st_gid == find_group_id() &&
        (node.st_mode & S_IWGRP) != 0) {
        return *join_remedy;
    }
    return "run 'sudo chmod a+rw " PINBELL_DEVICE_PATH "'";
}

}  // namespace

bool is_module_loaded() {
    return access("/sys/module/pinbell", F_OK) == 0;
}

std::string get_install_module_remedy() {
    return "install pinbell-dkms (deb) or pinbell-kmod (rpm) on the host";
}

std::string get_load_module_remedy() {
    return "run 'sudo systemctl enable --now pinbell.service', or without systemd 'sudo modprobe "
           "pinbell'";
}

std::optional<Problem> find_device_node_problem() {
    if (const int node = open(PINBELL_DEVICE_PATH, O_RDWR | O_CLOEXEC); node >= 0) {
        close(node);
        return std::nullopt;
    }
    const int error = errno;
    if (!is_module_loaded() && error != EACCES && error != EPERM) {
        return Problem{
            "the module is not loaded",
            std::format("{}, then {}", get_install_module_remedy(), get_load_module_remedy())};
    }
    if (error == ENOENT) {
        return Problem{"the module is loaded but " PINBELL_DEVICE_PATH " is missing",
                       get_container_remedy()};
    }
    return Problem{
        std::format("{} is not accessible ({})", PINBELL_DEVICE_PATH, std::strerror(error)),
        get_permission_remedy(error)};
}

}  // namespace pinbell::host
