#pragma once

#include <string>

namespace pinbell::host {

// A configuration problem that prevents this user from using the module.
struct Problem {
    std::string description;
    std::string remedy;
};

}  // namespace pinbell::host
