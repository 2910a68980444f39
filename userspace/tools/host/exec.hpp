// Helpers for exec().
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace pinbell::host {

// The exit statuses that POSIX shells use.
inline constexpr int usage_exit_status = 2;
inline constexpr int cannot_run_exit_status = 126;
inline constexpr int not_found_exit_status = 127;

// The target of /proc/self/exe.
std::filesystem::path get_executable_path();

// The result ends with a null pointer, and points into `arguments`.
std::vector<char*> make_argv(std::vector<std::string>& arguments);

// Calls execvp(). On failure, prints the error and returns the exit status.
int exec_program(std::vector<std::string> command);

}  // namespace pinbell::host
