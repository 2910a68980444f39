// Mappings of a server's buffers.
#include "tensor/slices/buffer_mapping.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <fstream>

namespace pinbell::tensor {
namespace {

int64_t get_mapped_bytes() {
    int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    return pages * sysconf(_SC_PAGESIZE);
}

TEST(BufferMapping, LeaksNoAddressSpaceAtAnyLength) {
    const os::UniqueFd file(memfd_create("buffer", MFD_CLOEXEC));
    const int64_t before = get_mapped_bytes();
    ASSERT_GT(before, 0);
    for (uint64_t length = 1; length <= 1000; ++length)
        const BufferMapping pages(file, length, BufferMapping::Mode::read);
    EXPECT_LT(get_mapped_bytes() - before, 1 << 20);
}

}  // namespace
}  // namespace pinbell::tensor
