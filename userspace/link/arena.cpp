#include "link/arena.hpp"

#include <pthread.h>

#include <algorithm>
#include <bit>
#include <list>
#include <map>
#include <mutex>

#include "link/range_allocator.hpp"
#include "os/mapping.hpp"

namespace pinbell::link {
namespace {

constexpr uint64_t min_arena_bytes = 256 << 20;
constexpr uint64_t max_block_bytes = 1ULL << 44;

struct Arena {
    explicit Arena(uint64_t length_bytes)
        : file(os::create_memory_file("pinbell-arena", length_bytes)),
          mapping(file, length_bytes, os::Protection::read_write),
          ranges(length_bytes) {
        file.keep_on_fork();
        mapping.keep_on_fork();
    }

    /// A forked child shares its parent's arenas, so it must not allocate or discard their pages.
    bool is_inherited() const { return generation != os::fork_generation; }

    os::Descriptor file;
    os::Mapping mapping;
    RangeAllocator ranges;
    uint32_t generation = os::fork_generation;
};

struct Block {
    Arena* arena;
    uint64_t length_bytes;  // as requested, not rounded up
};

struct Heap {
    std::mutex lock;  // guards the members below
    std::list<Arena> arenas;
    uint64_t arena_bytes = 0;
    std::map<std::byte*, Block> blocks;
};

/// Never destroyed, since the program may use its blocks during exit.
Heap& get_heap() {
    static Heap* const instance = [] {
        auto* created = new Heap;
        const auto unlock = [] { get_heap().lock.unlock(); };
        pthread_atfork([] { get_heap().lock.lock(); }, unlock, unlock);
        return created;
    }();
    return *instance;
}

std::byte* allocate_block(Arena& arena, uint64_t length_bytes) {
    const auto offset =
        arena.is_inherited()
            ? std::nullopt
            : arena.ranges.allocate(os::round_up(length_bytes, os::get_page_bytes()));
    if (!offset) return nullptr;
    std::byte* memory = arena.mapping.data() + *offset;
    get_heap().blocks.emplace(memory, Block{&arena, length_bytes});
    return memory;
}

}  // namespace

std::byte* allocate_shareable(uint64_t length_bytes) {
    if (length_bytes == 0) os::throw_error(EINVAL, "length_bytes is 0; expected at least 1");
    if (length_bytes > max_block_bytes)
        os::throw_error(ENOMEM, "length_bytes is {}; expected at most {}", length_bytes,
                        max_block_bytes);
    const std::lock_guard guard(get_heap().lock);
    for (Arena& arena : get_heap().arenas) {
        if (std::byte* memory = allocate_block(arena, length_bytes)) return memory;
    }
    // Doubling the total size keeps the arena count logarithmic.
    const uint64_t arena_bytes =
        std::bit_ceil(std::max({length_bytes, min_arena_bytes, get_heap().arena_bytes}));
    Arena& arena = get_heap().arenas.emplace_back(arena_bytes);
    get_heap().arena_bytes += arena_bytes;
    return allocate_block(arena, length_bytes);
}

bool is_whole_block(std::byte* memory, uint64_t length_bytes) {
    const std::lock_guard guard(get_heap().lock);
    const auto block = get_heap().blocks.find(memory);
    return block != get_heap().blocks.end() && block->second.length_bytes == length_bytes;
}

void free_shareable(std::byte* memory) {
    const std::lock_guard guard(get_heap().lock);
    const auto block = get_heap().blocks.find(memory);
    if (block == get_heap().blocks.end())
        os::throw_error(ENOENT, "address {:#x} is not a live pinbell_alloc block",
                        reinterpret_cast<uintptr_t>(memory));
    if (Arena* arena = block->second.arena; !arena->is_inherited()) {
        const uint64_t length_bytes =
            os::round_up(block->second.length_bytes, os::get_page_bytes());
        const uint64_t offset = memory - arena->mapping.data();
        arena->mapping.discard_pages(offset, length_bytes);
        arena->ranges.free(offset, length_bytes);
    }
    get_heap().blocks.erase(block);
}

}  // namespace pinbell::link
