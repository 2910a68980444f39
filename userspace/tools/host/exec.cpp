#include "host/exec.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "os/error.hpp"
#include "os/text.hpp"

namespace pinbell::host {

std::filesystem::path get_executable_path() {
    std::error_code error;
    std::filesystem::path path = std::filesystem::read_symlink("/proc/self/exe", error);
    if (error) {
        os::throw_error(os::ErrorCause::proc_not_mounted, error.value(),
                        "cannot read /proc/self/exe: {}", error.message());
    }
    return path;
}

std::vector<char*> make_argv(std::vector<std::string>& arguments) {
    std::vector<char*> pointers(arguments.size() + 1);
    for (size_t i = 0; i < arguments.size(); ++i) pointers[i] = arguments[i].data();
    return pointers;
}

int exec_program(std::vector<std::string> command) {
    execvp(command.front().c_str(), make_argv(command).data());
    const int error = errno;
    std::fprintf(stderr, "pinbell: cannot run %s: %s\n", os::quote(command.front()).c_str(),
                 std::strerror(error));
    return error == ENOENT ? not_found_exit_status : cannot_run_exit_status;
}

}  // namespace pinbell::host
