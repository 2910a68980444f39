#include "os/memfd.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "os/error.hpp"

namespace pinbell::os {

UniqueFd create_sealed_memfd(const char* name, uint64_t length_bytes) {
    UniqueFd memfd(
        check_syscall(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "create shared memory"));
    set_sealed_size(memfd.get(), length_bytes);
    return memfd;
}

void set_sealed_size(int memfd, uint64_t length_bytes) {
    // Beyond this limit ftruncate() would kill the program with SIGXFSZ.
    if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && length_bytes > limit.rlim_cur) {
        throw_error(
            ErrorCause::file_size_limit, EFBIG,
            "a memfd of {} bytes exceeds the file size limit of {} bytes; raise `ulimit -f`",
            length_bytes, limit.rlim_cur);
    }
    check_syscall(ftruncate(memfd, static_cast<off_t>(length_bytes)), "resize shared memory");
    check_syscall(fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW), "seal shared memory");
}

}  // namespace pinbell::os
