#pragma once

#include <string>

namespace pinbell::doctor {

enum class Status {
    ok,
    note,     // does not apply here, or follows from another finding
    warning,  // pinbell runs, but slower than it could, or only until the next boot
    error,    // pinbell does not run
};

struct Finding {
    Status status;
    std::string text;
    std::string remedy;  // for each warning and error
};

}  // namespace pinbell::doctor
