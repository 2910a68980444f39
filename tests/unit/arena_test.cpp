#include <gtest/gtest.h>
#include <pinbell/pinbell.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <vector>

#include "os/address_space.hpp"

namespace {

char* allocate_block(size_t length_bytes) {
    void* memory = nullptr;
    return pinbell_alloc(length_bytes, &memory) == 0 ? static_cast<char*>(memory) : nullptr;
}

}  // namespace

TEST(Arena, RejectsInvalidArguments) {
    void* memory = nullptr;
    EXPECT_EQ(pinbell_alloc(0, &memory), -EINVAL);
    EXPECT_EQ(pinbell_alloc(1, nullptr), -EFAULT);
    EXPECT_EQ(pinbell_alloc(SIZE_MAX, &memory), -ENOMEM);
    EXPECT_EQ(pinbell_free(&memory), -ENOENT);
    EXPECT_EQ(pinbell_free(nullptr), 0);
}

TEST(Arena, ReusedMemoryIsZeroed) {
    char* first = allocate_block(10'000);
    std::memset(first, 1, 10'000);
    ASSERT_EQ(pinbell_free(first), 0);
    EXPECT_EQ(pinbell_free(first), -ENOENT);
    char* second = allocate_block(10'000);
    ASSERT_EQ(second, first);
    EXPECT_EQ(std::count(second, second + 10'000, 0), 10'000);
    pinbell_free(second);
}

TEST(Arena, ManyBlocksShareAFewFiles) {
    std::vector<char*> blocks(1000);
    std::set<ino_t> files;
    for (char*& block : blocks) {
        block = allocate_block(4 << 20);
        const auto file =
            pinbell::os::inspect_memory(reinterpret_cast<uintptr_t>(block), 1, true).file;
        ASSERT_TRUE(file);
        files.insert(file->identity.inode);
    }
    EXPECT_LE(files.size(), 5U);
    for (char* block : blocks) pinbell_free(block);
}

TEST(Arena, ForkedChildSharesButNeitherClearsNorReusesBlocks) {
    char* shared = allocate_block(4096);
    const pid_t child = fork();
    if (child == 0) {
        shared[0] = 1;
        allocate_block(4096)[0] = 2;
        _exit(pinbell_free(shared));
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    EXPECT_EQ(shared[0], 1);
    char* new_block = allocate_block(4096);
    EXPECT_EQ(new_block[0], 0);
    pinbell_free(new_block);
    pinbell_free(shared);
}
