// Closing any descriptor of a file releases all of the process's POSIX record locks on that file.
#pragma once

#include <sys/types.h>

namespace pinbell::os {

/// Whether any process has a record lock on the file. The kernel cannot be asked about this one
/// alone.
bool has_record_locks(int descriptor);

/// Closes `descriptor`, or defers that until a later call finds the file unlocked.
void close_preserving_record_locks(int descriptor) noexcept;
/// Whether closing a descriptor of this file has been deferred.
bool is_close_deferred(dev_t device, ino_t inode);

}  // namespace pinbell::os
