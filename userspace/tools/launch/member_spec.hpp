// The launcher's message to a supervisor, sent over its standard input so that neither the secret
// nor the program's arguments pass through a command line or a prefix's shell.
//
// After the spec, any byte requests SIGKILL for the member, and end of input requests SIGTERM.
#pragma once

#include "launch/job_options.hpp"

namespace pinbell::launch {

/// The delay between SIGTERM and SIGKILL.
constexpr std::chrono::seconds grace_period{3};
/// A supervisor exits with its member's status, or with this plus the member's fatal signal.
constexpr int signal_status_base = 128;
/// The exit status of ssh after a lost connection. With a prefix, a member's own 255 becomes 254.
constexpr int connection_lost_status = 255;

struct MemberSpec {
    static MemberSpec read(int descriptor);
    std::string serialize() const;

    tensor::Resources resources;
    uint64_t first_core = 0;
    bool has_prefix = false;
    std::string working_directory;
    std::vector<std::string> environment;  // NAME=VALUE
    std::vector<std::string> program;
};

}  // namespace pinbell::launch
