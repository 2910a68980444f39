#include "tensor/allocation.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <new>

namespace pinbell::tensor {

std::byte* allocate_tensor(Tensors& tensors, const std::string& name, const Spec& spec) {
    constexpr uintptr_t cache_line_bytes = 64;
    const uint64_t length = spec.bytes();
    const std::shared_ptr<void> memory(std::malloc(length + cache_line_bytes), std::free);
    if (!memory) throw std::bad_alloc();
    const uintptr_t start =
        (reinterpret_cast<uintptr_t>(memory.get()) + cache_line_bytes - 1) & -cache_line_bytes;
    // Without huge pages, the page faults take longer than the copy that follows.
    if (length >= 2 * huge_page_bytes) {
        const uintptr_t first = (start + huge_page_bytes - 1) & -huge_page_bytes;
        madvise(reinterpret_cast<void*>(first), (start + length - first) & -huge_page_bytes,
                MADV_HUGEPAGE);
    }
    const std::span<const std::byte> bytes(reinterpret_cast<std::byte*>(start), length);
    return const_cast<std::byte*>(
        tensors.try_emplace(name, spec, bytes, memory).first->second.first());
}

}  // namespace pinbell::tensor
