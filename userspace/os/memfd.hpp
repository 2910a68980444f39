// Sparse memfds whose size is sealed, so that no access to a mapping of one raises SIGBUS.
#pragma once

#include <cstdint>

#include "os/unique_fd.hpp"

namespace pinbell::os {

/// Close-on-exec. Further seals may be added.
UniqueFd create_sealed_memfd(const char* name, uint64_t length_bytes);

/// Sets the size of a new memfd and seals it. Throws EFBIG if `length_bytes` exceeds RLIMIT_FSIZE.
void set_sealed_size(int memfd, uint64_t length_bytes);

}  // namespace pinbell::os
