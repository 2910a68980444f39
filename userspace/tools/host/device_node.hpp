// Whether this user can open the module's device node.
#pragma once

#include <optional>

#include "host/problem.hpp"

namespace pinbell::host {

bool is_module_loaded();

std::string get_install_module_remedy();
std::string get_load_module_remedy();

// Empty if the node opens.
std::optional<Problem> find_device_node_problem();

}  // namespace pinbell::host
