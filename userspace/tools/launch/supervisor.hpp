// The supervisor: the parent process of one member, on the member's host. It applies the resource
// limits, and kills the member and its descendants on the launcher's request or exit.
#pragma once

namespace pinbell::launch {

constexpr const char* supervisor_option = "--keep-member";

/// Reads a MemberSpec from stdin and runs the member. Returns the supervisor's exit status.
int supervise_member();

}  // namespace pinbell::launch
