// The device's file descriptors. They are closed in a forked child, which would otherwise hide its
// parent's exit from peers. They are also tagged, so that a number which the program has closed and
// reused is never mistaken for ours. UniqueFd is the plain alternative.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "os/error.hpp"

namespace pinbell::os {

/// The number of forks between the first process and this one. Objects of an earlier generation are
/// invalid.
extern uint32_t fork_generation;

/// Blocks fork(), for example between creating a descriptor and registering it. Guards may nest.
class ForkGuard {
public:
    ForkGuard();
    ~ForkGuard();
    ForkGuard(const ForkGuard&) = delete;
    ForkGuard& operator=(const ForkGuard&) = delete;
};

class Descriptor {
public:
    Descriptor() = default;
    /// Takes ownership of `fd`, which may be -1. Preserves errno.
    explicit Descriptor(int fd);
    Descriptor(Descriptor&& other) noexcept : state_(std::exchange(other.state_, {})) {}
    Descriptor& operator=(Descriptor other) noexcept {
        std::swap(state_, other.state_);
        return *this;
    }
    ~Descriptor();

    /// Owns the descriptor that `call` returns. If that is -1, the result is empty and errno is
    /// set.
    template <class Call>
    static Descriptor try_create(Call&& call) {
        const ForkGuard guard;
        return Descriptor(call());
    }

    template <class Call>
    static Descriptor create(std::string_view operation, Call&& call,
                             ErrorCause cause = ErrorCause::unknown) {
        Descriptor descriptor = try_create(call);
        if (!descriptor) throw_errno(operation, cause);
        return descriptor;
    }

    Descriptor duplicate() const;
    /// Makes this descriptor refer to `other`'s open file, atomically for concurrent users.
    void replace_file(const Descriptor& other) const;
    /// Leaves this descriptor open in forked children.
    void keep_on_fork() const;
    /// For a file that the program may lock; see record_locks.hpp. Duplicates inherit it.
    void preserve_record_locks() { state_.preserves_record_locks = true; }

    /// Returns -1 if the program has closed the descriptor, even if its number has been reused.
    /// Costs a system call.
    int get() const;
    /// Skips that check. For the module's ioctls, which any other file rejects, and for a
    /// descriptor that the program was given and asks to use.
    int get_unchecked() const { return state_.fd; }
    explicit operator bool() const { return state_.fd >= 0; }

private:
    struct State {
        int fd = -1;
        uint32_t serial = 0;
        bool is_tagged = false;
        bool preserves_record_locks = false;
    };

    State state_;
};

}  // namespace pinbell::os
