#include "os/descriptor.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <vector>

#include "os/record_locks.hpp"

namespace pinbell::os {

uint32_t fork_generation = 0;

namespace {

// Each of our open files is tagged with this F_SETSIG value. glibc reserves the signal, so no
// program sets it. It has no effect without O_ASYNC.
constexpr int tag_signal = 32;

bool has_tag(int fd) {
    const int saved_errno = errno;
    const bool is_tagged = fcntl(fd, F_GETSIG) == tag_signal;
    errno = saved_errno;
    return is_tagged;
}

struct Registry {
    struct Entry {
        uint32_t serial = 0;  // of the latest Descriptor with this fd
        bool is_closed_on_fork = false;
        bool is_tagged = false;
    };

    std::mutex lock;             // guards the other fields
    std::vector<Entry> entries;  // indexed by fd
    uint32_t last_serial = 0;
};

/// Never destroyed: the progress thread runs while the process exits.
Registry& get_registry() {
    static auto* const instance = new Registry;
    return *instance;
}

// Replaces a recursive mutex, which a forked child could not unlock.
thread_local unsigned fork_lock_depth = 0;

void acquire_fork_lock() {
    if (fork_lock_depth++ == 0) get_registry().lock.lock();
}

void release_fork_lock() {
    if (--fork_lock_depth == 0) get_registry().lock.unlock();
}

void close_all_in_child() {
    const CancelGuard cancel_guard;
    for (int fd = 0; Registry::Entry& entry : get_registry().entries) {
        if (entry.is_closed_on_fork) {
            if (!entry.is_tagged || has_tag(fd)) close(fd);
            entry = {};
        }
        ++fd;
    }
    ++fork_generation;
    release_fork_lock();
}

// Registered at load time, so that fork() takes this lock last: it nests inside all others.
[[gnu::constructor]] void register_fork_handlers() {
    get_registry();
    pthread_atfork(acquire_fork_lock, release_fork_lock, close_all_in_child);
}

}  // namespace

ForkGuard::ForkGuard() {
    acquire_fork_lock();
}

ForkGuard::~ForkGuard() {
    release_fork_lock();
}

Descriptor::Descriptor(int fd) : Descriptor() {
    if (fd < 0) return;
    const int saved_errno = errno;
    // This is a delegating constructor, so the destructor runs even if resize() throws.
    state_ = {.fd = fd, .is_tagged = fcntl(fd, F_SETSIG, tag_signal) == 0};
    const ForkGuard guard;
    auto& entries = get_registry().entries;
    if (entries.size() <= static_cast<size_t>(fd)) entries.resize(static_cast<size_t>(fd) + 1);
    state_.serial = ++get_registry().last_serial;
    entries[fd] = {state_.serial, true, state_.is_tagged};
    errno = saved_errno;
}

Descriptor::~Descriptor() {
    if (state_.fd < 0) return;
    const int saved_errno = errno;
    const CancelGuard cancel_guard;
    const ForkGuard guard;
    // If the program has closed this descriptor, a newer Descriptor may have the same fd.
    const bool is_superseded =
        state_.serial != 0 && get_registry().entries[state_.fd].serial != state_.serial;
    if (!is_superseded) {
        if (state_.serial != 0) get_registry().entries[state_.fd] = {};
        if (const int fd = get(); fd >= 0)
            state_.preserves_record_locks ? close_preserving_record_locks(fd)
                                          : static_cast<void>(close(fd));
    }
    errno = saved_errno;
}

int Descriptor::get() const {
    return !state_.is_tagged || has_tag(state_.fd) ? state_.fd : -1;
}

Descriptor Descriptor::duplicate() const {
    Descriptor copy =
        create("duplicate a descriptor", [&] { return fcntl(get(), F_DUPFD_CLOEXEC, 0); });
    copy.state_.preserves_record_locks = state_.preserves_record_locks;
    return copy;
}

void Descriptor::replace_file(const Descriptor& other) const {
    dup3(other.get(), get(), O_CLOEXEC);
}

void Descriptor::keep_on_fork() const {
    const ForkGuard guard;
    get_registry().entries[state_.fd].is_closed_on_fork = false;
}

}  // namespace pinbell::os
