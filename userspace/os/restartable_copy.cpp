#include "os/restartable_copy.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <format>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "os/error.hpp"
#include "os/file_system.hpp"
#include "os/parse.hpp"
#include "os/unique_fd.hpp"

namespace pinbell::os {
namespace {

/// The offset of rseq_cs from the thread pointer, if glibc registers each thread. dlsym() keeps
/// glibc 2.35 out of the library's requirements.
const std::optional<ptrdiff_t> active_sequence_offset = []() -> std::optional<ptrdiff_t> {
#if defined(__x86_64__)
    constexpr ptrdiff_t rseq_cs_offset = 8;
    const auto* size = static_cast<const unsigned*>(dlsym(RTLD_DEFAULT, "__rseq_size"));
    const auto* offset = static_cast<const ptrdiff_t*>(dlsym(RTLD_DEFAULT, "__rseq_offset"));
    if (size && offset && *size != 0) return *offset + rseq_cs_offset;
#endif
    return std::nullopt;
}();

/// Returns an empty string on failure. An ifstream would call the free() hook from inside glibc,
/// while the caller holds locks that the hook needs.
std::string read_short_file(const std::string& path) {
    const CancelGuard cancel_guard;
    const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    std::array<char, 256> buffer;
    const ssize_t length = read(file.get(), buffer.data(), buffer.size());
    return {buffer.data(),
            length > 0 ? static_cast<size_t>(length) - 1 : 0};  // without the newline
}

struct ThreadPosition {
    uint64_t stack_pointer;
    uint64_t address;
};

/// A blocked thread's `syscall` file ends with these two registers; any other's says "running".
std::optional<ThreadPosition> read_thread_position(const std::string& thread_directory) {
    const std::string line = read_short_file(thread_directory + "/syscall");
    const auto fields = line | std::views::split(' ') | std::ranges::to<std::vector<std::string>>();
    if (fields.size() < 3) return std::nullopt;
    const auto stack_pointer = parse_decimal_or_hex(fields.end()[-2], UINT64_MAX);
    const auto address = parse_decimal_or_hex(fields.back(), UINT64_MAX);
    if (!stack_pointer || !address) return std::nullopt;
    return ThreadPosition{*stack_pointer, *address};
}

}  // namespace

bool has_restartable_copy() {
    return active_sequence_offset.has_value();
}

RestartableCopy::RestartableCopy(const void* guard, uint32_t expected_guard,
                                 CopyCheckpoint& checkpoint)
    : guard_(*static_cast<const uint32_t*>(guard)),
      expected_guard_(expected_guard),
      checkpoint_(checkpoint),
      active_sequence_(
          *reinterpret_cast<uint64_t*>(static_cast<std::byte*>(__builtin_thread_pointer()) +
                                       active_sequence_offset.value_or(0))) {}

// The kernel must not find a descriptor in a library that has been unloaded.
RestartableCopy::~RestartableCopy() {
    __atomic_store_n(&active_sequence_, 0, __ATOMIC_RELAXED);
}

#if defined(__x86_64__)

// The sequence runs from label 1 to label 2. If the thread leaves its CPU in between, the kernel
// resumes it at label 4, after glibc's signature, and it starts again at label 0.
#define RESTARTABLE_SEQUENCE(preparation, store)  \
    ".pushsection .data.rel.ro.rseq_cs, \"aw\"\n" \
    ".balign 32\n"                                \
    "3: .quad 0, 1f, 2f - 1f, 4f\n"               \
    ".popsection\n"                               \
    "jmp 0f\n"                                    \
    ".byte 0x0f, 0xb9, 0x3d\n"                    \
    ".long 0x53053053\n"                          \
    "4:\n"                                        \
    "0:\n" preparation                            \
    "lea 3b(%%rip), %%rax\n"                      \
    "mov %%rax, %[active_sequence]\n"             \
    "1: cmp %[expected_guard], %[guard]\n"        \
    "jne %l[cancelled]\n" store "2:\n"

bool RestartableCopy::copy_bytes(std::byte* destination, const std::byte* source,
                                 size_t length) const {
    asm goto(RESTARTABLE_SEQUENCE("mov %[destination], %%rdi\n"
                                  "mov %[source], %%rsi\n"
                                  "mov %[length], %%rcx\n",
                                  "rep movsb\n")
             :
             : [active_sequence] "m"(active_sequence_), [guard] "m"(guard_),
               [expected_guard] "r"(expected_guard_), [destination] "r"(destination),
               [source] "r"(source), [length] "r"(length)
             : "rax", "rdi", "rsi", "rcx", "cc", "memory"
             : cancelled);
    return true;
cancelled:
    return false;
}

template <class Word>
bool RestartableCopy::commit_word(std::byte* destination, const std::byte* source,
                                  uint64_t progress) const {
    Word word = 0;
    std::memcpy(&word, source, sizeof word);
    static_assert(offsetof(CopyCheckpoint, stack_pointer) == 24);
    asm goto(
        RESTARTABLE_SEQUENCE("mov %[progress], 8(%[checkpoint])\n"
                             "lea 2f(%%rip), %%rax\n"
                             "mov %%rax, 16(%[checkpoint])\n"
                             "mov %%rsp, 24(%[checkpoint])\n",
                             "mov %[word], (%[destination])\n") "mov %[progress], (%[checkpoint])\n"
        :
        : [active_sequence] "m"(active_sequence_), [guard] "m"(guard_),
          [expected_guard] "r"(expected_guard_), [destination] "r"(destination), [word] "r"(word),
          [progress] "r"(progress), [checkpoint] "r"(&checkpoint_)
        : "rax", "cc", "memory"
        : cancelled);
    return true;
cancelled:
    return false;
}

bool RestartableCopy::commit_word(std::byte* destination, const std::byte* source, size_t length,
                                  uint64_t progress) const {
    if (length == 8) return commit_word<uint64_t>(destination, source, progress);
    if (length == 4) return commit_word<uint32_t>(destination, source, progress);
    if (length == 2) return commit_word<uint16_t>(destination, source, progress);
    return commit_word<uint8_t>(destination, source, progress);
}

#else

bool RestartableCopy::copy_bytes(std::byte*, const std::byte*, size_t) const {
    std::unreachable();
}

bool RestartableCopy::commit_word(std::byte*, const std::byte*, size_t, uint64_t) const {
    std::unreachable();
}

#endif

bool can_inspect_threads(pid_t pid) {
    // /proc may belong to another pid namespace.
    std::error_code error;
    return std::filesystem::read_symlink("/proc/self", error) == std::to_string(getpid()) &&
           !read_short_file(std::format("/proc/{}/syscall", pid)).empty();
}

std::optional<uint64_t> read_stopped_progress(pid_t pid,
                                              const volatile CopyCheckpoint& checkpoint) {
    const CancelGuard cancel_guard;
    const uint64_t pending_progress = checkpoint.pending_progress;
    const ThreadPosition commit{checkpoint.stack_pointer, checkpoint.commit_address};
    const std::string task_directory = std::format("/proc/{}/task/", pid);
    const auto thread_ids = list_directory(AT_FDCWD, task_directory.c_str());
    bool is_committed = false;
    for (const std::string& thread_id : thread_ids) {
        const auto position = read_thread_position(task_directory + thread_id);
        if (!position) return std::nullopt;
        is_committed |=
            position->stack_pointer == commit.stack_pointer && position->address == commit.address;
    }
    // The thread may have begun another store between the first reads and its stop.
    if (thread_ids.empty() || checkpoint.pending_progress != pending_progress ||
        checkpoint.stack_pointer != commit.stack_pointer ||
        checkpoint.commit_address != commit.address)
        return std::nullopt;
    return is_committed ? pending_progress : uint64_t{checkpoint.progress};
}

}  // namespace pinbell::os
