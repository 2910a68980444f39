// The C library's calls that unmap, replace, protect or lock mappings.
#include <sys/mman.h>
#include <sys/shm.h>

#include <cstdarg>

#include "preload/discovery/next_symbol.hpp"
#include "preload/dispatch.hpp"
#include "preload/memory/change.hpp"

namespace {

using namespace pinbell::memory;
using pinbell::discovery::NextSymbol;

using MapFunction = void*(void*, size_t, int, int, int, off_t);

constinit NextSymbol<MapFunction> next_mmap("mmap");
constinit NextSymbol<MapFunction> next_mmap64("mmap64");
constinit NextSymbol<int(void*, size_t)> next_munmap("munmap");
constinit NextSymbol<void*(void*, size_t, size_t, int, ...)> next_mremap("mremap");
constinit NextSymbol<int(void*, size_t, int)> next_mprotect("mprotect");
constinit NextSymbol<int(void*, size_t, int, int)> next_pkey_mprotect("pkey_mprotect");
constinit NextSymbol<void*(int, const void*, int)> next_shmat("shmat");
constinit NextSymbol<int(const void*)> next_shmdt("shmdt");
constinit NextSymbol<int(void*)> next_dlclose("dlclose");
constinit NextSymbol<int(int)> next_mlockall("mlockall");

// A lookup at the first call could be in a signal handler, or would clear a pending dlerror.
[[gnu::constructor]] void resolve_mapping_calls() {
    [](auto&... calls) { (calls.get(), ...); }(next_mmap, next_mmap64, next_munmap, next_mremap,
                                               next_mprotect, next_pkey_mprotect, next_shmat,
                                               next_shmdt, next_dlclose, next_mlockall);
    pinbell_private_memory.has_hooks = true;
}

/// A call that fails with ENOMEM may have changed a part of the range; other errors change nothing.
template <class Call, class Result>
Result change_range(AddressRange range, PageState state, Result failure, Call call) {
    if (!has_regions()) return call();
    Result result = failure;
    change_mapping(range, state, [&] {
        result = call();
        const bool may_be_restricted = errno == ENOMEM && state != PageState::writable;
        return result != failure || may_be_restricted ? range : AddressRange{};
    });
    return result;
}

void* map_memory(MapFunction* next, void* address, size_t length_bytes, int protection, int flags,
                 int descriptor, off_t offset) {
    const auto call = [&] {
        return next(address, length_bytes, protection, flags, descriptor, offset);
    };
    if ((flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) != MAP_FIXED) return call();
    return change_range(make_page_range(address, length_bytes), PageState::unmapped, MAP_FAILED,
                        call);
}

PageState to_page_state(int protection) {
    if ((protection & PROT_WRITE) != 0) return PageState::writable;
    return (protection & PROT_READ) != 0 ? PageState::read_only : PageState::inaccessible;
}

}  // namespace

EXPORT void* mmap(void* address, size_t length_bytes, int protection, int flags, int descriptor,
                  off_t offset) noexcept {
    return map_memory(next_mmap.get(), address, length_bytes, protection, flags, descriptor,
                      offset);
}

EXPORT void* mmap64(void* address, size_t length_bytes, int protection, int flags, int descriptor,
                    off64_t offset) noexcept {
    return map_memory(next_mmap64.get(), address, length_bytes, protection, flags, descriptor,
                      offset);
}

EXPORT int munmap(void* address, size_t length_bytes) noexcept {
    return change_range(make_page_range(address, length_bytes), PageState::unmapped, -1,
                        [&] { return next_munmap.get()(address, length_bytes); });
}

EXPORT void* mremap(void* address, size_t old_bytes, size_t new_bytes, int flags, ...) noexcept {
    constexpr int dont_unmap = 4;  // MREMAP_DONTUNMAP, which takes a hint
    va_list arguments;
    va_start(arguments, flags);
    void* destination =
        (flags & (MREMAP_FIXED | dont_unmap)) != 0 ? va_arg(arguments, void*) : nullptr;
    va_end(arguments);
    const auto call = [&] {
        return next_mremap.get()(address, old_bytes, new_bytes, flags, destination);
    };
    if (!has_regions()) return call();

    const AddressRange source = make_page_range(address, old_bytes);
    // Nested changes would wait for each other's accesses, so the destination is invalidated first.
    if ((flags & MREMAP_FIXED) != 0) {
        const AddressRange replaced = make_page_range(destination, new_bytes);
        // The kernel rejects these before it changes anything.
        if ((flags & MREMAP_MAYMOVE) == 0 || source.is_empty() || replaced.overlaps(source))
            return call();
        change_mapping(replaced, PageState::unmapped, [&] { return replaced; });
    }
    void* result = MAP_FAILED;
    change_mapping(source, PageState::unmapped, [&] {
        result = call();
        if (result == MAP_FAILED) return AddressRange{};
        return result == address ? AddressRange{make_page_range(address, new_bytes).end, source.end}
                                 : source;
    });
    return result;
}

EXPORT int mprotect(void* address, size_t length_bytes, int protection) noexcept {
    return change_range(make_page_range(address, length_bytes), to_page_state(protection), -1,
                        [&] { return next_mprotect.get()(address, length_bytes, protection); });
}

// Another protection key may deny the access to any of pinbell's threads.
EXPORT int pkey_mprotect(void* address, size_t length_bytes, int protection, int key) noexcept {
    const PageState state = key > 0 ? PageState::inaccessible : to_page_state(protection);
    return change_range(make_page_range(address, length_bytes), state, -1, [&] {
        return next_pkey_mprotect.get()(address, length_bytes, protection, key);
    });
}

EXPORT void* shmat(int id, const void* address, int flags) noexcept {
    const auto call = [&] { return next_shmat.get()(id, address, flags); };
    shmid_ds status{};
    if ((flags & SHM_REMAP) == 0 || shmctl(id, IPC_STAT, &status) < 0) return call();
    const uint64_t start = reinterpret_cast<uintptr_t>(address) / SHMLBA * SHMLBA;
    return change_range({start, round_up_to_page(start + status.shm_segsz)}, PageState::unmapped,
                        MAP_FAILED, call);
}

EXPORT int shmdt(const void* address) noexcept {
    const auto call = [&] { return next_shmdt.get()(address); };
    if (!has_regions()) return call();
    return change_range(pinbell_private_memory.find_segment(reinterpret_cast<uintptr_t>(address)),
                        PageState::unmapped, -1, call);
}

// The loader unmaps a library's data with a system call of its own.
EXPORT int dlclose(void* library) noexcept {
    const int result = next_dlclose.get()(library);
    if (has_regions()) pinbell_private_memory.probe_regions();
    return result;
}

// MCL_CURRENT would allocate all of the device's sparse files, more than 1 GiB for each process.
EXPORT int mlockall(int flags) noexcept {
    const int future_flags = flags & ~MCL_CURRENT;
    if ((flags & MCL_CURRENT) == 0 || (future_flags & ~(MCL_FUTURE | MCL_ONFAULT)) != 0 ||
        !pinbell_private_memory.has_sparse_files())
        return next_mlockall.get()(flags);
    if ((flags & MCL_FUTURE) != 0 && next_mlockall.get()(future_flags) != 0) return -1;
    const int error = pinbell_private_memory.lock_current_mappings((flags & MCL_ONFAULT) != 0);
    return error == 0 ? 0 : fail_with_errno(error, -1);
}
