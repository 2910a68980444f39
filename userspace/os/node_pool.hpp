// Memory for container nodes that never calls malloc, so that it can be used inside an allocator.
#pragma once

#include <array>
#include <cstddef>
#include <memory_resource>

namespace pinbell::os {

/// Not thread-safe. Freed nodes are reused, and never returned to the system.
class NodePool final : public std::pmr::memory_resource {
public:
    static constexpr size_t max_node_bytes = 256;

    /// Makes the next `length_bytes` of allocations need no mmap. Throws std::bad_alloc.
    void reserve(size_t length_bytes);

private:
    static constexpr size_t granule_bytes = alignof(std::max_align_t);

    struct FreeNode {
        FreeNode* next;
    };

    void* do_allocate(size_t length_bytes, size_t alignment) override;
    void do_deallocate(void* node, size_t length_bytes, size_t alignment) override;
    bool do_is_equal(const memory_resource& other) const noexcept override {
        return this == &other;
    }
    FreeNode*& get_free_list(size_t length_bytes);

    std::array<FreeNode*, max_node_bytes / granule_bytes> free_lists_{};
    std::byte* unused_ = nullptr;
    size_t unused_bytes_ = 0;
};

}  // namespace pinbell::os
