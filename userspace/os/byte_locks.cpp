#include "os/byte_locks.hpp"

#include <fcntl.h>

#include <cstdint>
#include <iterator>

namespace pinbell::os {
namespace {

struct flock make_flock(short type, ByteLocks::Range range) {
    return {.l_type = type,
            .l_whence = SEEK_SET,
            .l_start = static_cast<off_t>(range.first),
            .l_len = static_cast<off_t>(range.count)};
}

}  // namespace

void ByteLocks::acquire(uint64_t offset) {
    decltype(locked_offsets_) entry{offset};  // allocate first, since that may throw
    auto lock = make_flock(F_RDLCK, {offset, 1});
    check_syscall(fcntl(file_.get(), F_OFD_SETLK, &lock), "acquire a lock in PINBELL_DIR",
                  ErrorCause::socket_directory);
    locked_offsets_.merge(entry);
}

void ByteLocks::release(uint64_t offset) {
    locked_offsets_.erase(locked_offsets_.find(offset));
    if (locked_offsets_.contains(offset)) return;
    auto lock = make_flock(F_UNLCK, {offset, 1});
    fcntl(file_.get(), F_OFD_SETLK, &lock);
}

void ByteLocks::move_to_file(const Descriptor& file) {
    for (const uint64_t offset : locked_offsets_) {
        auto lock = make_flock(F_RDLCK, {offset, 1});
        check_syscall(fcntl(file.get(), F_OFD_SETLK, &lock), "acquire a lock in PINBELL_DIR",
                      ErrorCause::socket_directory);
    }
    file_.replace_file(file);
}

size_t ByteLocks::count_local_locks(Range range) const {
    return std::distance(locked_offsets_.lower_bound(range.first),
                         locked_offsets_.lower_bound(range.first + range.count));
}

bool ByteLocks::is_locked_by_others(Range range) const {
    auto lock = make_flock(F_WRLCK, range);
    check_syscall(fcntl(file_.get(), F_OFD_GETLK, &lock), "query the locks in PINBELL_DIR",
                  ErrorCause::socket_directory);
    return lock.l_type != F_UNLCK;
}

}  // namespace pinbell::os
