#include "os/record_locks.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "os/descriptor.hpp"

namespace pinbell::os {
namespace {

/// Closes the deferred descriptors whose files are now unlocked, and returns the others. The caller
/// holds a ForkGuard, which guards the list.
std::vector<Descriptor>& sweep_deferred() {
    static auto* const deferred = new std::vector<Descriptor>;
    std::erase_if(*deferred, [](const Descriptor& file) { return !has_record_locks(file.get()); });
    return *deferred;
}

}  // namespace

bool has_record_locks(int descriptor) {
    struct flock query{.l_type = F_WRLCK};
    return fcntl(descriptor, F_OFD_GETLK, &query) == 0 && query.l_type != F_UNLCK;
}

void close_preserving_record_locks(int descriptor) noexcept {
    const ForkGuard guard;
    if (!has_record_locks(descriptor)) return static_cast<void>(close(descriptor));
    // If the list cannot grow, the descriptor is leaked.
    catch_to_errno("deferring a close", [&] { sweep_deferred().emplace_back(descriptor); });
}

bool is_close_deferred(dev_t device, ino_t inode) {
    const ForkGuard guard;
    return std::ranges::any_of(sweep_deferred(), [&](const Descriptor& file) {
        struct stat status{};
        return fstat(file.get(), &status) == 0 && status.st_dev == device && status.st_ino == inode;
    });
}

}  // namespace pinbell::os
