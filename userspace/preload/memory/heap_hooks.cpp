// glibc's malloc returns memory to the system through internal calls that no preload sees, so these
// hooks predict from its chunk headers what free() and realloc() may unmap. Other allocators call
// munmap() by its symbol.
#include <gnu/libc-version.h>
#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "preload/discovery/next_symbol.hpp"
#include "preload/dispatch.hpp"
#include "preload/memory/change.hpp"

extern "C" void* __curbrk;

namespace {

using namespace pinbell::memory;
using pinbell::discovery::NextSymbol;

constinit NextSymbol<void(void*)> next_free("free");
constinit NextSymbol<void*(void*, size_t)> next_realloc("realloc");
constinit NextSymbol<int(size_t)> next_malloc_trim("malloc_trim");
constinit NextSymbol<int(void*)> next_brk("brk");
constinit NextSymbol<void*(intptr_t)> next_sbrk("sbrk");

constinit std::atomic<bool> is_glibc_heap = false;

[[gnu::constructor]] void resolve_heap_calls() {
    [](auto&... calls) { (calls.get(), ...); }(next_realloc, next_malloc_trim, next_brk, next_sbrk);
    Dl_info allocator{};
    Dl_info glibc{};
    is_glibc_heap = dladdr(reinterpret_cast<void*>(next_free.get()), &allocator) != 0 &&
                    dladdr(gnu_get_libc_version(), &glibc) != 0 &&
                    allocator.dli_fbase == glibc.dli_fbase;
}

/// For a call that precedes the constructor. dlsym() frees a pending error message, which may be
/// the same block that is being freed, so calls from within it are ignored.
[[gnu::cold]] void resolve_and_free(void* block) {
    [[gnu::tls_model("initial-exec")]] static constinit thread_local volatile bool is_resolving =
        false;
    if (is_resolving) return;
    is_resolving = true;
    auto* const function = next_free.get();
    is_resolving = false;
    function(block);
}

uint64_t get_program_break() {
    return reinterpret_cast<uintptr_t>(__atomic_load_n(&__curbrk, __ATOMIC_RELAXED));
}

/// The two words before a block from glibc's malloc.
struct ChunkHeader {
    static constexpr uint64_t previous_in_use = 1, mapped = 2, thread_arena = 4;

    static const ChunkHeader& find(const void* block) {
        return static_cast<const ChunkHeader*>(block)[-1];
    }

    uint64_t get_start() const { return reinterpret_cast<uintptr_t>(this); }
    uint64_t get_end() const { return get_start() + (size_and_flags & ~uint64_t{7}); }
    bool has(uint64_t flag) const { return (size_and_flags & flag) != 0; }
    /// Returns its start after coalescing with a free predecessor.
    uint64_t get_merged_start() const {
        return get_start() - (has(previous_in_use) ? 0 : previous_size);
    }
    const ChunkHeader& get_next() const { return *reinterpret_cast<const ChunkHeader*>(get_end()); }

    uint64_t previous_size;
    uint64_t size_and_flags;
};

/// `call()` may lower the program break to `min_break`, and is expected not to go further.
template <class Call>
void trim_heap(uint64_t min_break, Call call) {
    const uint64_t old_end = round_up_to_page(get_program_break());
    const auto get_trimmed = [&] {
        return AddressRange{round_up_to_page(get_program_break()), old_end};
    };
    if (min_break < old_end) {
        change_mapping({min_break, old_end}, PageState::unmapped,
                       [&] { return call(), get_trimmed(); });
    } else {
        call();
    }
    if (get_program_break() < std::min(min_break, old_end) && !get_trimmed().is_empty())
        change_mapping(get_trimmed(), PageState::unmapped, get_trimmed);
}

/// `call()` returns the block's address afterwards, or null if it has been freed.
template <class Call>
void release_mapped_chunk(void* block, Call call) {
    const ChunkHeader& chunk = ChunkHeader::find(block);
    const AddressRange pages{chunk.get_start(), round_up_to_page(chunk.get_end())};
    change_mapping(pages, PageState::unmapped, [&] {
        return call() == block ? AddressRange{round_up_to_page(chunk.get_end()), pages.end} : pages;
    });
}

// A thread's arena consists of aligned heaps, which are unmapped when they are entirely free.
template <class Call>
void release_thread_arena_chunk(const ChunkHeader& chunk, Call call) {
    constexpr uint64_t heap_bytes = 64 << 20;
    constexpr uint64_t max_heap_header_bytes = 64;
    const uint64_t start = chunk.get_merged_start();
    if (start % heap_bytes > max_heap_header_bytes) return static_cast<void>(call());
    const AddressRange heap{start / heap_bytes * heap_bytes, (start / heap_bytes + 1) * heap_bytes};
    bool is_unmapped = false;
    change_mapping(heap, PageState::unmapped, [&] {
        call();
        const int error = errno;
        unsigned char is_resident = 0;
        is_unmapped = mincore(reinterpret_cast<void*>(heap.start), 1, &is_resident) < 0;
        errno = error;
        return is_unmapped ? heap : AddressRange{};
    });
    if (is_unmapped) pinbell_private_memory.probe_regions();  // earlier heaps may have followed
}

template <class Call>
[[gnu::noinline]] void release_block(void* block, const void* caller, Call call) {
    constexpr uint64_t max_cached_bytes = 1040;  // smaller chunks usually go to a per-thread cache
    const auto start = reinterpret_cast<uintptr_t>(block);
    if (!is_glibc_heap.load(std::memory_order_relaxed)) {
        pinbell_private_memory.prepare_free({start, start + 1}, caller);
        return static_cast<void>(call());
    }
    const ChunkHeader& chunk = ChunkHeader::find(block);
    const bool is_small = chunk.get_end() - chunk.get_start() <= max_cached_bytes;
    pinbell_private_memory.prepare_free({start, chunk.get_end() + sizeof chunk.previous_size},
                                        caller);
    if (chunk.has(ChunkHeader::mapped)) return release_mapped_chunk(block, call);
    if (chunk.has(ChunkHeader::thread_arena)) return release_thread_arena_chunk(chunk, call);
    // The top chunk ends within its alignment of the break.
    const bool may_join_top = !is_small && get_program_break() - chunk.get_next().get_end() < 64;
    trim_heap(may_join_top ? chunk.get_merged_start() : UINT64_MAX, call);
}

}  // namespace

EXPORT void free(void* block) noexcept {
    if (!block) return;
    if (!next_free.is_resolved()) return resolve_and_free(block);
    if (!has_regions()) return next_free.get()(block);
    release_block(block, __builtin_return_address(0), [=]() -> void* {
        next_free.get()(block);
        return nullptr;
    });
}

EXPORT void* realloc(void* block, size_t length_bytes) noexcept {
    if (!block || !has_regions()) return next_realloc.get()(block, length_bytes);
    void* result = nullptr;
    release_block(block, __builtin_return_address(0), [&] {
        result = next_realloc.get()(block, length_bytes);
        return !result && length_bytes != 0 ? block : result;
    });
    return result;
}

EXPORT int malloc_trim(size_t padding_bytes) noexcept {
    if (!has_regions()) return next_malloc_trim.get()(padding_bytes);
    int result = 0;
    trim_heap(0, [&] { result = next_malloc_trim.get()(padding_bytes); });
    return result;
}

EXPORT int brk(void* end) noexcept {
    if (!has_regions()) return next_brk.get()(end);
    int result = 0;
    trim_heap(reinterpret_cast<uintptr_t>(end), [&] { result = next_brk.get()(end); });
    return result;
}

EXPORT void* sbrk(intptr_t increment) noexcept {
    if (increment >= 0 || !has_regions()) return next_sbrk.get()(increment);
    void* result = nullptr;
    trim_heap(get_program_break() + increment, [&] { result = next_sbrk.get()(increment); });
    return result;
}
