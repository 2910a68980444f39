#include "os/node_pool.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <new>
#include <utility>

#include "os/mapping.hpp"

namespace pinbell::os {

void NodePool::reserve(size_t length_bytes) {
    constexpr size_t min_chunk_bytes = 256 << 10;
    if (length_bytes <= unused_bytes_) return;
    const size_t chunk_bytes = round_up(length_bytes, min_chunk_bytes);
    // A raw system call, because other libraries hook mmap().
    const long address = syscall(SYS_mmap, nullptr, chunk_bytes, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == -1) throw std::bad_alloc();
    unused_ = to_pointer(address);
    unused_bytes_ = chunk_bytes;
}

NodePool::FreeNode*& NodePool::get_free_list(size_t length_bytes) {
    return free_lists_.at((length_bytes - 1) / granule_bytes);
}

void* NodePool::do_allocate(size_t length_bytes, size_t) {
    if (FreeNode*& first = get_free_list(length_bytes)) return std::exchange(first, first->next);
    length_bytes = round_up(length_bytes, granule_bytes);
    reserve(length_bytes);
    unused_bytes_ -= length_bytes;
    return std::exchange(unused_, unused_ + length_bytes);
}

void NodePool::do_deallocate(void* node, size_t length_bytes, size_t) {
    FreeNode*& first = get_free_list(length_bytes);
    first = new (node) FreeNode{first};
}

}  // namespace pinbell::os
